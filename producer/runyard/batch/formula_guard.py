"""Text that no spreadsheet takes for a formula, whichever separator it splits a CSV file at."""

import re

_SIGN = r"[-=+@\uff1d\uff0b\uff0d\uff20]"
_AT_THE_START = re.compile(rf"[\t\r]|[\s\ufeff]*+{_SIGN}")
# Spaces may be trimmed, and quotes taken for a cell's own.
_PADDING = r'(?:[^\S\t\r\n]|["\ufeff])*+'
# Replies are full of lists. An item without ( | ! [ calls nothing, and its end must not invite the
# cells after it to continue it.
_LIST_ITEM = r"(?<=\n) *+(?:- |--)[^(|!\[\r\n]*+(?:[\r\n]|(?<=[\w.?])\Z)"
# Split at semicolons or tabs, a row's quotes no longer enclose its cells, so line breaks start cells too.
_FURTHER_ON = re.compile(rf"(?<=[;\t\r\n])(?={_PADDING}{_SIGN})(?!{_LIST_ITEM})")


def inert(text: str) -> str:
    text = _FURTHER_ON.sub("'", text)
    return f"'{text}" if _AT_THE_START.match(text) else text
