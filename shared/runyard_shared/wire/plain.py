"""Turn a Python value into plain JSON data, or say exactly which part cannot travel."""

import datetime
import math
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

MAX_DEPTH = 64
MAX_BYTES = 8 * 1024 * 1024
# Python and most JSON parsers refuse integers of more than 4,300 digits.
_LARGEST_INTEGER = 10**4000
_TEXT_FORMS = (datetime.date, datetime.time, datetime.timedelta, UUID, Decimal, PurePath)

Path = tuple[str | int, ...]


class NotPlain(ValueError):
    def __init__(self, problem: str, path: Path = ()) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path

    def __str__(self) -> str:
        return f"{format_path(self.path) or 'The value'} {self.problem}"


class FieldByField:
    """A model whose fields are walked as they are, so that no serializer hides a bad value."""

    def given_fields(self) -> dict[str, Any]:
        raise NotImplementedError


def format_path(path: Path) -> str:
    """`runParams.items[2].callback`; an unusual key is quoted."""
    parts = []
    for step in path:
        plain_name = isinstance(step, str) and step.replace("-", "_").isidentifier()
        parts.append(f".{step}" if plain_name else f"[{step!r}]")
    return "".join(parts).removeprefix(".")


def to_plain(value: object) -> Any:
    """A copy of `value` made of dict, list, str, int, float, bool and None. Raises `NotPlain`."""
    return _Walk().visit(value)


def scrub(text: str) -> str:
    """Replace lone surrogates, which no UTF-8 wire can carry."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Walk:
    def __init__(self) -> None:
        self._open: list[int] = []
        self._values = 0

    def visit(self, value: object) -> Any:
        if isinstance(value, Enum):
            return self.visit(value.value)
        if isinstance(value, str):
            return _text(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float | Decimal):
            return _number(value)
        if isinstance(value, Mapping | list | tuple | FieldByField):
            return self._container(value)
        if isinstance(value, (BaseModel, *_TEXT_FORMS)):
            return self.visit(_json_form(value))
        raise NotPlain(_why_not(value))

    def _container(self, value: Mapping[Any, Any] | list[Any] | tuple[Any, ...] | FieldByField) -> Any:
        if id(value) in self._open:
            raise NotPlain("contains itself. Break the cycle.")
        if len(self._open) >= MAX_DEPTH:
            raise NotPlain(f"is nested deeper than {MAX_DEPTH} levels. Flatten it.")
        self._open.append(id(value))
        source = value.given_fields() if isinstance(value, FieldByField) else value
        # Shared references can make a small object expand without bound; a value takes two bytes or more.
        self._values += len(source)
        if self._values > MAX_BYTES // 2:
            raise NotPlain("takes the whole past 8 MiB. Store large data elsewhere and send a reference.")
        if isinstance(source, Mapping):
            copy: Any = {_key(key): self._child(key, item) for key, item in source.items()}
        else:
            copy = [self._child(index, item) for index, item in enumerate(source)]
        self._open.pop()
        return copy

    def _child(self, step: str | int, value: object) -> Any:
        try:
            return self.visit(value)
        except NotPlain as error:
            error.path = (step, *error.path)
            raise


def _text(value: str) -> str:
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise NotPlain("holds a lone surrogate, which is not valid Unicode. Remove it.") from None
    return value if type(value) is str else str.__str__(value)


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise NotPlain(f"has the key {key!r}, which is not a string. Convert it with str().")
    try:
        return _text(key)
    except NotPlain as error:
        error.path = (key,)
        raise


def _number(value: int | float | Decimal) -> int | float | str:
    if isinstance(value, int):
        if abs(value) >= _LARGEST_INTEGER:
            raise NotPlain("has more than 4,000 digits. Send it as a string.")
        return int(value)
    if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
        raise NotPlain(f"is {value}, which JSON cannot hold. Use a finite number or null.")
    return str(value) if isinstance(value, Decimal) else float(value)


def _json_form(value: object) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    try:
        return value.model_dump(mode="json") if isinstance(value, BaseModel) else to_jsonable_python(value)
    except (PydanticSerializationError, ValueError) as error:
        raise NotPlain(f"cannot be written as JSON ({error}). Send plain data.") from None


def _why_not(value: object) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        return "is bytes, which JSON cannot hold. Send base64 text."
    if isinstance(value, set | frozenset):
        return "is a set, which JSON cannot hold. Send a list."
    if callable(value):
        return "is a function, which cannot be serialized. Register it on the worker and send its name."
    return f"is a {type(value).__name__}, which cannot be serialized as JSON. Send plain data."
