"""Run specs kept in files."""

from typing import Any

from runyard_shared.documents import document_name, read_document
from runyard_shared.errors import InvalidRun
from runyard_shared.wire.prepare import prepare


def read_spec(path: str) -> dict[str, Any]:
    """The valid spec in a JSON or YAML file, as written. Every refusal names the file."""
    document, name = read_document(path), document_name(path)
    if not isinstance(document, dict):
        found = "a list" if isinstance(document, list) else "a single value"
        raise InvalidRun(f"{name} holds {found}. A spec is one object, such as `prompt: Say hello`.")
    try:
        prepare(document)
    except InvalidRun as error:
        raise InvalidRun(f"{name}: {error}") from None
    return document
