from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

import jsonschema
import pytest
from pydantic import BaseModel, Field

from runyard_workers.mock.schema_example import example_for


def obj(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize(
    "schema",
    [
        {"const": {"a": [1]}},
        {"enum": ["a", 2], "type": "integer"},
        {"type": ["null", "boolean"]},
        {"type": "string", "minLength": 40, "maxLength": 40},
        {"type": "string", "maxLength": 2},
        {"type": "string", "pattern": r"^[A-Z]{2}-\d{3,}(x|y)?$"},
        {"type": "string", "pattern": r"^[^a-z]+@\w+\.com$", "minLength": 20},
        {"type": "integer", "exclusiveMinimum": 10, "multipleOf": 7},
        {"type": "integer", "exclusiveMaximum": -3},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "number", "minimum": 0.2, "maximum": 0.9, "multipleOf": 0.25},
        {"type": "array", "items": {"type": "string"}, "minItems": 4, "uniqueItems": True},
        {"type": "array", "items": obj(n={"type": "integer"}), "minItems": 3, "uniqueItems": True},
        {"type": "array", "prefixItems": [{"const": 1}, {"type": "null"}], "items": False, "minItems": 2},
        {"type": "array", "items": {"type": "integer"}, "contains": {"minimum": 5}},
        {"type": "array", "maxItems": 0},
        {"type": "object", "additionalProperties": {"type": "integer"}, "minProperties": 2},
        {"type": "object", "properties": {"a": {}, "b": {}}, "required": ["b"], "maxProperties": 1},
        {"allOf": [obj(a={"type": "integer"}), obj(a={"minimum": 900}, b={"type": "string"})]},
        {"oneOf": [{"type": "integer", "multipleOf": 2}, {"type": "integer", "maximum": 2}]},
        {"type": "string", "not": {"const": "example"}},
        {**obj(a={"type": "boolean"}), "if": obj(a={"const": True}), "then": {"required": ["b"]}},
        {**obj(x={"$ref": "#/definitions/a~1b"}), "definitions": {"a/b": {"enum": [3]}}},
        obj(children={"type": "array", "items": {"$ref": "#"}}),
        obj(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    ],
)
def test_the_example_is_valid(schema):
    example = example_for(schema)
    assert example is not None
    jsonschema.validate(example, schema)


class Person(BaseModel):
    id: UUID
    seen: datetime
    tier: Literal["gold", "silver"]
    score: Annotated[float, Field(ge=0, le=0.5)]
    tags: Annotated[set[str], Field(min_length=2)]
    boss: "Person | None"
    reports: "list[Person]"


class Team(BaseModel):
    lead: Person
    members: Annotated[list[Person], Field(min_length=2)]


def test_a_pydantic_model_accepts_the_example_of_its_schema():
    assert len(Team.model_validate(example_for(Team.model_json_schema())).members) == 2


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"$ref": "#"},
        {"$ref": "#/gone"},
        obj(a={"$ref": "#"}),
    ],
)
def test_an_impossible_schema_gives_none(schema):
    assert example_for(schema) is None


def rows(items):
    return {"type": "array", "minItems": 9000, "items": items}


@pytest.mark.parametrize(
    "schema",
    [rows(rows(rows({"type": "string"}))), {"type": "string", "pattern": "^(a|aa)+(?=b)$", "minLength": 90}],
)
def test_it_gives_up_on_a_schema_that_takes_too_much_work(schema):
    assert example_for({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}) is None
