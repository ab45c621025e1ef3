"""`modelParams`, split into what may go into a request body and what may not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# Names are compared in lower case without underscores, so `maxTokens` is caught too.
_LIMITS = frozenset(
    {
        "maxtokens",
        "maxcompletiontokens",
        "maxoutputtokens",
        "maxnewtokens",
        "maxtokenstosample",
        "npredict",
        "numpredict",
    }
)
_MORE_OUTPUT = {"n", "bestof", "candidatecount", "prediction"}
_OTHER_MODEL = {"model", "models", "fallbacks"}
_OTHER_INPUT = {"messages", "input", "system", "instructions", "prompt"}
_UNSEEN_INPUT = {"previousresponseid", "conversation", "contextmanagement"}
_OTHER_TRANSPORT = {"stream", "streamoptions", "background", "extraheaders", "extraquery", "timeout"}
_RESERVED = frozenset(_MORE_OUTPUT | _OTHER_MODEL | _OTHER_INPUT | _UNSEEN_INPUT | _OTHER_TRANSPORT)
# Where some compatible servers look for a limit.
_OPTION_GROUPS = frozenset({"options", "generationconfig", "samplingparams"})


@dataclass(slots=True)
class Params:
    body: dict[str, Any] = field(default_factory=dict)
    limit: int | None = None
    """The output limit that the user asked for."""
    ignored: list[str] = field(default_factory=list)


def split_params(given: Mapping[str, Any]) -> Params:
    params = Params()
    _sort(given, params.body, params)
    return params


def _sort(given: Mapping[str, Any], into: dict[str, Any], params: Params) -> None:
    for name, value in given.items():
        plain_name = name.replace("_", "").lower()
        if plain_name in _LIMITS and _is_count(value):
            params.limit = min(int(value), params.limit or int(value))
        elif plain_name in _LIMITS or plain_name in _RESERVED:
            params.ignored.append(name)
        elif plain_name == "extrabody":
            if isinstance(value, Mapping):
                _sort(value, into, params)
        elif plain_name in _OPTION_GROUPS and isinstance(value, Mapping):
            into[name] = {}
            _sort(value, into[name], params)
        else:
            into[name] = value


def _is_count(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 1 <= value < 2**53


def section(body: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """The object under `name`, or an empty one."""
    value = body.get(name)
    return value if isinstance(value, dict) else {}
