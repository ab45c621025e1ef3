"""Makes up strings that are likely to match a regular expression."""

import re
import string
from collections.abc import Iterator
from importlib import import_module
from typing import Any

# The standard library's own parser. It has no public name and no type stubs.
_parser = import_module("re._parser")

_ALPHABET = string.ascii_letters + string.digits + string.punctuation + " "
_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "WORD": r"\w", "NOT_WORD": r"\W", "SPACE": r"\s"}
_MAX_LENGTH = 10_000
_VARIANTS = 10


def strings_matching(pattern: str, min_length: int) -> Iterator[str]:
    """Lookarounds and back-references are ignored, so check each string before use."""
    try:
        tree = _parser.parse(pattern)
    except re.error:
        return
    for variant in range(_VARIANTS):
        for repeats in sorted({1, 2, 3, min_length // 3, min_length // 2, min_length}, key=lambda n: n or 4):
            yield _write(tree, repeats, variant)
    yield _write(tree, 1, 0).ljust(min_length, "x")


def _write(nodes: Any, repeats: int, variant: int) -> str:
    return "".join(_write_node(operator.name, operand, repeats, variant) for operator, operand in nodes)


def _write_node(operator: str, operand: Any, repeats: int, variant: int) -> str:
    match operator:
        case "LITERAL":
            return chr(operand)
        case "ANY" | "NOT_LITERAL":
            return "b" if operand == ord("a") else "a"
        case "IN":
            choices = _members(operand)
            return choices[variant % len(choices)] if choices else ""
        case "BRANCH":
            return _write(operand[1][variant % len(operand[1])], repeats, variant)
        case "SUBPATTERN":
            return _write(operand[-1], repeats, variant)
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, body = operand
            once = _write(body, 1, variant)
            times: int = min(max(least, repeats), most, _MAX_LENGTH // max(len(once), 1))
            return once * times
        case _:
            return ""


def _members(character_class: Any) -> str:
    members, negated = "", False
    for operator, operand in character_class:
        if operator.name == "NEGATE":
            negated = True
        elif operator.name == "LITERAL":
            members += chr(operand)
        elif operator.name == "RANGE":
            members += "".join(map(chr, range(operand[0], min(operand[1], operand[0] + 127) + 1)))
        else:
            category = _CATEGORIES.get(operand.name.removeprefix("CATEGORY_"), r"\S")
            members += "".join(re.findall(category, _ALPHABET))
    return "".join(char for char in _ALPHABET if char not in members) if negated else members
