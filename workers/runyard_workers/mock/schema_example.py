"""Makes up a value that satisfies a JSON Schema."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from runyard_workers.mock.pattern_example import strings_matching

Schema = dict[str, Any]

_MAX_DEPTH = 24
_MAX_STEPS = 20_000
_VARIANTS = 100
_MAX_SIZE = 10_000
_PATTERN_SECONDS = 0.25
_FORMATS = {
    "date-time": "2025-01-01T12:00:00Z",
    "date": "2025-01-01",
    "time": "12:00:00Z",
    "duration": "P1D",
    "email": "someone@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_TYPE_HINTS = {
    "object": {"properties", "required", "additionalProperties", "minProperties"},
    "array": {"items", "prefixItems", "minItems", "contains"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}
_ANY_TYPE = ["string", "integer", "boolean", "object", "array", "null"]


class _TooMuchWork(Exception):
    pass


def example_for(schema: Mapping[str, Any]) -> Any:
    """The same value each time. None if no value is found, as for a schema that contradicts itself."""
    gave_up = (_TooMuchWork, TimeoutError, RecursionError)
    # The caller's own validation says what is wrong with a malformed schema.
    malformed = (Unresolvable, regex.error, AttributeError, TypeError, ValueError, ArithmeticError)
    with suppress(*gave_up, *malformed):
        dialect = validator_for(schema, Draft202012Validator)
        root = json.loads(json.dumps(dict(schema)), object_hook=_without_unbounded_keywords)
        return next(_Examples(root, dialect).of(root, ()), None)
    return None


def _without_unbounded_keywords(schema: Schema) -> Schema:
    """`$schema` would bring back the stock validator, and `patternProperties` matches with no time limit."""
    return _without(schema, "$schema", "patternProperties")


class _Examples:
    """Proposes values and lets the validator judge them. Its work is bounded: it runs on a worker's loop."""

    def __init__(self, root: Schema, dialect: Any) -> None:
        self._steps = 0
        self._pattern_seconds = _PATTERN_SECONDS
        keywords = {**dialect.VALIDATORS, "pattern": self._check_pattern}
        counted = {name: partial(self._count_and_check, check) for name, check in keywords.items()}
        # An empty registry, so that a remote `$ref` is never fetched.
        registry: Registry[Any] = Registry()
        self._validator = extend(dialect, counted)(root, registry=registry)  # type: ignore[no-untyped-call]
        self._resolver = registry.resolver_with_root(DRAFT202012.create_resource(root))

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise _TooMuchWork

    def _count_and_check(self, check: Any, validator: Any, rule: Any, value: Any, schema: Schema) -> Any:
        self._spend(1 + (len(value) // 16 if isinstance(value, Sized) else 0))
        return check(validator, rule, value, schema)

    def _check_pattern(
        self, validator: Any, pattern: str, value: Any, schema: Schema
    ) -> list[ValidationError]:
        if not isinstance(value, str):
            return []
        started = time.thread_time()
        found = regex.search(pattern, value, timeout=max(self._pattern_seconds, 0))
        self._pattern_seconds -= time.thread_time() - started
        return [] if found else [ValidationError("no match")]

    def of(self, schema: Schema | bool, refs: tuple[str, ...]) -> Iterator[Any]:
        """Valid values, best first. `refs` are the references that were followed to get here."""
        if schema is False:
            return iter(())
        validator = self._validator.evolve(schema=schema)
        return filter(validator.is_valid, self._propose({} if schema is True else schema, refs))

    def _propose(self, schema: Schema, refs: tuple[str, ...]) -> Iterator[Any]:
        self._spend(1)
        if len(refs) > _MAX_DEPTH:
            return
        if "$ref" in schema:
            # Never entering a reference twice gives a recursive schema its smallest value.
            if (ref := schema["$ref"]) not in refs:
                target = self._resolver.lookup(ref).contents
                yield from self._propose(_merge(_without(schema, "$ref"), target), (*refs, ref))
        elif schema.get("allOf"):
            first, *others = schema["allOf"]
            yield from self._propose(_merge({**schema, "allOf": others}, first), refs)
        elif key := next((key for key in ("anyOf", "oneOf") if key in schema), None):
            for option in schema[key]:
                yield from self._propose(_merge(_without(schema, key), option), refs)
        elif "if" in schema:
            rest = _without(schema, "if", "then", "else")
            yield from self._propose(_merge(_merge(rest, schema["if"]), schema.get("then", True)), refs)
            yield from self._propose(_merge(rest, schema.get("else", True)), refs)
        elif "const" in schema or "enum" in schema:
            yield from [schema["const"]] if "const" in schema else schema["enum"]
        else:
            yield from schema.get("examples") or ()
            for kind in _types(schema):
                yield from self._of_type(kind, schema, refs)

    def _of_type(self, kind: str, schema: Schema, refs: tuple[str, ...]) -> Iterator[Any]:
        match kind:
            case "object":
                yield from self._objects(schema, refs)
            case "array":
                yield from self._arrays(schema, refs)
            case "string":
                yield from _strings(schema)
            case "integer" | "number":
                yield from _numbers(schema, whole=kind == "integer")
            case "boolean":
                yield from (True, False)
            case _:
                yield None

    def _objects(self, schema: Schema, refs: tuple[str, ...]) -> Iterator[Any]:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        names = list(dict.fromkeys([*properties, *required]))
        names += [f"key{n}" for n in range(min(schema.get("minProperties", 0), _MAX_SIZE) - len(names))]
        other = schema.get("additionalProperties", True)
        options = {name: self.of(properties.get(name, other), refs) for name in names}
        value = {name: first for name, values in options.items() for first in islice(values, 1)}
        yield value
        yield {name: item for name, item in value.items() if name in required}
        for name, values in options.items():
            yield from ({**value, name: variant} for variant in islice(values, _VARIANTS))

    def _arrays(self, schema: Schema, refs: tuple[str, ...]) -> Iterator[Any]:
        items, prefix = schema.get("items", True), schema.get("prefixItems", [])
        if isinstance(items, list):
            items, prefix = schema.get("additionalItems", True), items
        if "contains" in schema:
            prefix = [
                *prefix,
                *[{"allOf": [items, schema["contains"]]}] * min(schema.get("minContains", 1), _VARIANTS),
            ]
        head = [first for part in prefix for first in islice(self.of(part, refs), 1)]
        size = min(max(schema.get("minItems", 0), 1), schema.get("maxItems", _MAX_SIZE), _MAX_SIZE)
        missing = max(size - len(head), 0)
        if schema.get("uniqueItems"):
            tail: list[Any] = []
            fresh = (value for value in self.of(items, refs) if value not in head and value not in tail)
            for value in islice(fresh, missing):
                tail.append(value)
            yield head + tail
        else:
            yield from (head + [value] * missing for value in islice(self.of(items, refs), _VARIANTS))
        yield head


def _types(schema: Schema) -> list[str]:
    declared = schema.get("type")
    if declared is None:
        return [kind for kind, hints in _TYPE_HINTS.items() if hints & schema.keys()] or _ANY_TYPE
    return [declared] if isinstance(declared, str) else sorted(declared, key=lambda kind: kind == "null")


def _strings(schema: Schema) -> Iterator[str]:
    shortest, longest = min(schema.get("minLength", 0), _MAX_SIZE), schema.get("maxLength")
    if schema.get("format") in _FORMATS:
        yield _FORMATS[schema["format"]]
    if "pattern" in schema:
        yield from strings_matching(schema["pattern"], shortest)
        return
    for text in chain(["example"], (f"{n} example" for n in range(2, _VARIANTS))):
        yield text.ljust(shortest, "x")[:longest]


def _numbers(schema: Schema, *, whole: bool) -> Iterator[float]:
    low = max((schema[key] for key in ("minimum", "exclusiveMinimum") if key in schema), default=None)
    high = min((schema[key] for key in ("maximum", "exclusiveMaximum") if key in schema), default=None)
    step = Fraction(str(schema.get("multipleOf", 1)))
    if whole:
        step = Fraction(step.numerator)
    start = 1 if low is None else max(low, 1)
    nearest = math.floor(Fraction(str(start if high is None else min(start, high))) / step)
    for offset in chain(range(_VARIANTS), range(-1, -_VARIANTS, -1)):
        value = (nearest + offset) * step
        yield int(value) if value.denominator == 1 else float(value)
    if low is not None and high is not None:
        yield (low + high) / 2


def _without(schema: Schema, *keys: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keys}


def _merge(first: Schema, second: Any) -> Schema:
    """Roughly the schema that both hold. The validator catches what this misses."""
    if isinstance(second, bool):
        return first
    merged = {**first, **second}
    for key in first.keys() & second.keys():
        if key in ("required", "allOf"):
            merged[key] = [*first[key], *second[key]]
        elif key == "properties":
            for name in first[key].keys() & second[key].keys():
                merged[key] = {**merged[key], name: {"allOf": [first[key][name], second[key][name]]}}
            merged[key] = {**first[key], **merged[key]}
        elif key.startswith("min") or key == "exclusiveMinimum":
            merged[key] = max(first[key], second[key])
        elif key.startswith("max") or key == "exclusiveMaximum":
            merged[key] = min(first[key], second[key])
    return merged
