"""`runyard schema`."""

from typing import Annotated, Any

import typer
from pydantic import AliasChoices

from runyard.cli.terminal import print_json
from runyard_shared.errors import InvalidArgument, unknown_name
from runyard_shared.wire.base import WireModel
from runyard_shared.wire.events import RunEvent
from runyard_shared.wire.result import RunResult
from runyard_shared.wire.spec import AgentConfig, PreparedRun, RunSpec

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_MODELS: dict[str, type[WireModel]] = {
    model.__name__: model for model in (RunSpec, PreparedRun, RunResult, RunEvent)
}


def schema(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help=f"Only this one: {', '.join(_MODELS)}.")
    ] = None,
    _: Annotated[bool, typer.Option("--json", help="Changes nothing: the output is always JSON.")] = False,
) -> None:
    """Print the JSON Schemas of specs, results and events."""
    if name is None:
        print_json({known: _json_schema(model) for known, model in _MODELS.items()}, indent=2)
    elif name in _MODELS:
        print_json(_json_schema(_MODELS[name]), indent=2)
    else:
        raise InvalidArgument(unknown_name("schema", name, _MODELS))


def _json_schema(model: type[WireModel]) -> dict[str, Any]:
    document = {"$schema": _DIALECT, **model.model_json_schema()}
    if agent := document.get("$defs", {}).get(AgentConfig.__name__):
        _add_synonyms(agent["properties"])
    return document


def _add_synonyms(properties: dict[str, Any]) -> None:
    """Pydantic lists one name for each field, so an editor would flag `systemPrompt` as unknown."""
    for field in AgentConfig.model_fields.values():
        if isinstance(field.validation_alias, AliasChoices):
            first, *others = map(str, field.validation_alias.choices)
            properties.update({other: properties[first] for other in others if "_" not in other})
