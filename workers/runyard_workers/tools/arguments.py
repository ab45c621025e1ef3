"""A function's parameters as a JSON Schema, and a model's arguments as a call to that function."""

import json
import math
from inspect import Parameter
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, PydanticUndefinedAnnotation, ValidationError
from pydantic.errors import PydanticUserError
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaWarningKind
from pydantic_core import SchemaError

from runyard_shared.errors import ConfigurationError, unknown_name
from runyard_shared.wire.plain import format_path, scrub
from runyard_workers.tools.signature import Signature, is_context

_MOST_PROBLEMS = 10
_NO_SCHEMA = (PydanticUserError, PydanticUndefinedAnnotation, SchemaError, TypeError, ValueError)


class BadArguments(ValueError):
    pass


class Arguments:
    def __init__(self, signature: Signature, tool: str) -> None:
        self._signature = signature
        self._injected = {each.name for each in signature.parameters if is_context(each.annotation)}
        visible = [each for each in signature.parameters if each.name not in self._injected]
        try:
            self._model, self.schema = _model_and_schema(visible, signature, tool)
        except _NO_SCHEMA as error:
            raise ConfigurationError(_why_no_schema(visible, signature, tool, error)) from error
        self._none_by_default = {each.name for each in visible if each.default is None}

    def bind(self, arguments: dict[str, Any], ctx: object) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of the call. Raises `BadArguments`."""
        given = self._validate(arguments)
        positional, keywords = [], dict(given.model_extra or {})
        for parameter in self._signature.parameters:
            if parameter.kind is Parameter.VAR_KEYWORD:
                continue
            value = ctx if parameter.name in self._injected else _value_of(parameter, given)
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                keywords[parameter.name] = value
        return positional, keywords

    def by_name(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What the function would get, defaults included. Raises `BadArguments`."""
        given = self._validate(arguments)
        parameters = (each for each in self._signature.parameters if each.kind is not Parameter.VAR_KEYWORD)
        values = {each.name: _value_of(each, given) for each in parameters if each.name not in self._injected}
        return values | (given.model_extra or {})

    def _validate(self, arguments: dict[str, Any]) -> BaseModel:
        known = self.schema["properties"]
        unknown = [name for name in arguments if name not in known and not self._takes_extra(name)]
        problems = [unknown_name("argument", name, known) for name in unknown]
        # Models often send null for an argument that they mean to leave out.
        kept = {
            name: value
            for name, value in arguments.items()
            if name not in unknown and not (value is None and name in self._none_by_default)
        }
        try:
            # As JSON, so that strict types too take a date or an enum in its JSON form.
            given = self._model.model_validate_json(scrub(json.dumps(kept, ensure_ascii=False)))
        except ValidationError as error:
            problems += [f"{format_path(each['loc']) or 'Input'}: {each['msg']}." for each in error.errors()]
        if problems:
            raise BadArguments(" ".join(problems[:_MOST_PROBLEMS]))
        return given

    def _takes_extra(self, name: str) -> bool:
        taken = self._signature.bound | {each.name for each in self._signature.parameters}
        return self._model.model_config["extra"] == "allow" and name not in taken


class _LeanSchema(GenerateJsonSchema):
    """Leaves out generated titles, which repeat the names and are paid for on every call."""

    ignored_warning_kinds: ClassVar[set[JsonSchemaWarningKind]] = {  # type: ignore[misc]
        "skipped-choice",
        "non-serializable-default",
    }

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _field_name(parameter: Parameter) -> str:
    """The real name is the alias, since pydantic reserves names such as `schema` and `_x`."""
    return f"argument:{parameter.name}"


def _value_of(parameter: Parameter, given: BaseModel) -> Any:
    name = _field_name(parameter)
    has_plain_default = parameter.default is not Parameter.empty and not isinstance(
        parameter.default, FieldInfo
    )
    # pydantic copies a mutable default, and Python does not.
    return (
        parameter.default if has_plain_default and name not in given.model_fields_set else vars(given)[name]
    )


def _model_and_schema(
    parameters: list[Parameter], signature: Signature, tool: str
) -> tuple[type[BaseModel], dict[str, Any]]:
    annotations: dict[str, Any] = {}
    body: dict[str, Any] = {"__annotations__": annotations, "model_config": ConfigDict(extra="forbid")}
    for parameter in parameters:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise ConfigurationError(
                f"Tool {tool!r} takes *{parameter.name}, but a model sends arguments by name. Take a list "
                "instead. If a decorator added it, give the decorator functools.wraps."
            )
        if parameter.kind is Parameter.VAR_KEYWORD:
            annotations["__pydantic_extra__"] = dict[str, parameter.annotation]  # type: ignore[name-defined]
            body["model_config"] = ConfigDict(extra="allow")
            continue
        annotations[_field_name(parameter)] = Annotated[parameter.annotation, Field(alias=parameter.name)]
        if parameter.default is not Parameter.empty:
            body[_field_name(parameter)] = _default_of(parameter)
    model: type[BaseModel] = type("Arguments", (BaseModel,), body | {"__module__": __name__})
    schema = model.model_json_schema(schema_generator=_LeanSchema)
    del schema["title"]
    for name, description in signature.parameter_descriptions.items():
        schema["properties"].get(name, {}).setdefault("description", description)
    return model, schema


def _default_of(parameter: Parameter) -> Any:
    default = parameter.default
    if isinstance(default, float) and not math.isfinite(default):
        # JSON cannot show it, and pydantic keeps the value of a factory out of the schema.
        return Field(default_factory=lambda: default)
    return default if isinstance(default, FieldInfo) else Field(default=default)


def _why_no_schema(parameters: list[Parameter], signature: Signature, tool: str, error: Exception) -> str:
    culprit = "a parameter"
    for parameter in parameters:
        try:
            _model_and_schema([parameter], signature, tool)
        except _NO_SCHEMA:
            culprit = f"parameter {parameter.name!r}"
            break
    cause = str(error).splitlines()[0].split(". ")[0]
    return (
        f"Tool {tool!r}: the type of {culprit} has no JSON Schema ({cause}). Use JSON types, dates, enums, "
        "dataclasses or pydantic models, or bind the value by keyword with functools.partial."
    )
