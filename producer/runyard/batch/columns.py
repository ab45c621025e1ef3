"""Matching a file's column names to the names that a spec uses."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff]")
_SEPARATORS = re.compile(r"[\s_-]+")
_MOST_LISTED = 20


def tidy(name: str) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", name)).split())


def listed(names: list[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:_MOST_LISTED] if name) or "none"
    return f"{shown} and more" if any(names[_MOST_LISTED:]) else shown


def _folded(name: str) -> str:
    return _SEPARATORS.sub("", tidy(name)).casefold()


class Columns:
    def __init__(self, required: Mapping[str, str], optional: Iterable[str] = ()) -> None:
        """`required` gives, for each name, the part of the spec that needs it."""
        self._required = required
        self._exact = {*required, *optional}
        self._spellings = {_folded(name): name for name in (*optional, *required)}

    def count_known(self, headers: Iterable[str]) -> int:
        return len(self._spellings.keys() & set(map(_folded, headers)))

    def match(self, headers: Collection[str]) -> list[str]:
        """Each header as the spec spells it. Raises `ValueError` with the cause."""
        typed = [header if header in self._exact else tidy(header) for header in headers]
        names = [name if name in self._exact else self._spellings.get(_folded(name), name) for name in typed]
        seen: dict[str, str] = {}
        for header, name in zip(headers, names, strict=True):
            identity = name if name in self._exact else name.casefold()
            if name and identity in seen:
                raise ValueError(
                    f"{seen[identity]!r} and {header!r} are duplicate column names. Rename or remove one."
                )
            seen[identity] = header
        for name, user in self._required.items():
            if name not in names:
                raise ValueError(
                    f"no column fills {user}. The columns are: {listed(names)}. "
                    f"Name one {name!r}, or give a value under `input` in the spec."
                )
        return names
