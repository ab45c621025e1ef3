"""Fit an output schema to the subset of JSON Schema that providers can enforce."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from runyard_workers.models.json_text import encode

# Keywords that only narrow a value. They move into the description, and the caller validates them.
_HINTS = frozenset(
    {
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minLength", "maxLength", "pattern", "format"),
        *("minItems", "maxItems", "uniqueItems", "default", "examples"),
    }
)
_NOTES = frozenset({"$schema", "$comment", "$defs", "definitions", "title", "description", "deprecated"})
_TYPED = frozenset({"type", "enum", "const", "properties", "required", "additionalProperties", "items"})
_COMBINERS = ("anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref")
_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
# Providers refuse to compile a grammar that is too large.
_MOST_NODES, _MOST_DEPTH, _MOST_OPTIONAL, _MOST_UNIONS, _MOST_CHOICES = 500, 10, 24, 16, 250


@dataclass(frozen=True, slots=True)
class StrictForm:
    schema: dict[str, Any]
    all_required: bool


class _DoesNotFit(Exception):
    pass


def strict_form(schema: Mapping[str, Any]) -> StrictForm | None:
    """The schema with closed objects and no references. None if that would bar replies that it needs."""
    return _strict_form(encode(dict(schema)))


def openai_format(schema: Mapping[str, Any]) -> dict[str, Any] | None:
    """Strict where OpenAI allows it, else as guidance. None if it would refuse even that."""
    form = strict_form(schema)
    if form and form.all_required:
        return {"name": "output", "schema": form.schema, "strict": True}
    if schema.get("type") != "object" or any(word in schema for word in _COMBINERS) or _is_vague(schema):
        return None
    return {"name": "output", "schema": {"properties": {}, **schema}, "strict": False}


def with_schema_instruction(system: str, schema: Mapping[str, Any]) -> str:
    instruction = (
        "Give your final answer as one JSON value, with no other text and no code fence. "
        f"It must be valid under this JSON Schema:\n{encode(dict(schema)).decode()}"
    )
    return f"{system}\n\n{instruction}" if system else instruction


def _is_vague(node: object) -> bool:
    """True if it holds an array that does not describe its items, or a reference by URL."""
    if isinstance(node, list):
        return any(_is_vague(item) for item in node)
    if not isinstance(node, Mapping):
        return False
    kinds = node.get("type")
    is_array = kinds == "array" or (isinstance(kinds, list) and "array" in kinds)
    if is_array and not isinstance(node.get("items"), Mapping):
        return True
    reference = node.get("$ref")
    if isinstance(reference, str) and not reference.startswith("#"):
        return True
    return any(_is_vague(item) for item in node.values())


@lru_cache(maxsize=128)
def _strict_form(text: bytes) -> StrictForm | None:
    root = json.loads(text)
    rewrite = _Rewrite(root)
    try:
        schema = rewrite.node(root, 0)
    except _DoesNotFit:
        return None
    too_complex = rewrite.optional > _MOST_OPTIONAL or rewrite.unions > _MOST_UNIONS
    # References are written out, and the input bound allows only for so much growth.
    too_long = len(encode(schema)) > 2 * len(text) + 100
    if schema.get("type") != "object" or too_complex or too_long:
        return None
    return StrictForm(schema, all_required=not rewrite.optional)


class _Rewrite:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._nodes = 0
        self.optional = 0
        self.unions = 0

    def node(self, node: object, depth: int) -> dict[str, Any]:
        self._nodes += 1
        if not isinstance(node, dict) or depth > _MOST_DEPTH or self._nodes > _MOST_NODES:
            raise _DoesNotFit
        words = node.keys() - _HINTS - _NOTES
        if words == {"$ref"}:
            strict = self.node(self._target(node["$ref"]), depth + 1)
        elif words in ({"anyOf"}, {"oneOf"}):
            self.unions += 1
            strict = {"anyOf": [self.node(option, depth + 1) for option in node[words.pop()]]}
        elif words <= _TYPED:
            strict = self._typed(node, depth)
        else:
            raise _DoesNotFit
        hints = {word: value for word, value in node.items() if word in _HINTS}
        notes = (strict.get("description"), node.get("description"), hints and encode(hints).decode())
        if description := " ".join(note for note in notes if note):
            strict["description"] = description
        return strict

    def _target(self, reference: str) -> object:
        match reference.split("/"):
            case ["#", "$defs" | "definitions" as group, name]:
                return self._root.get(group, {}).get(name)
        raise _DoesNotFit

    def _typed(self, node: dict[str, Any], depth: int) -> dict[str, Any]:
        if "const" in node or "enum" in node:
            return _choice([node["const"]] if "const" in node else node["enum"])
        kind = node.get("type")
        if isinstance(kind, list):
            self.unions += 1
            return {"anyOf": [self._typed({**node, "type": one}, depth) for one in kind]}
        if kind == "object":
            return self._object(node, depth)
        if kind == "array":
            return {"type": "array", "items": self.node(node.get("items"), depth + 1)}
        if kind is None:
            raise _DoesNotFit
        return {"type": kind}

    def _object(self, node: dict[str, Any], depth: int) -> dict[str, Any]:
        properties, required = node.get("properties"), node.get("required", [])
        is_open = node.get("additionalProperties", False) is not False
        if not properties or is_open or not set(required) <= properties.keys():
            raise _DoesNotFit
        self.optional += len(properties) - len(required)
        return {
            "type": "object",
            "properties": {name: self.node(value, depth + 1) for name, value in properties.items()},
            "required": required,
            "additionalProperties": False,
        }


def _choice(values: list[Any]) -> dict[str, Any]:
    kinds = {_SCALARS.get(type(value)) for value in values}
    if len(kinds) != 1 or None in kinds or len(values) > _MOST_CHOICES:
        raise _DoesNotFit
    return {"type": kinds.pop(), "enum": values}
