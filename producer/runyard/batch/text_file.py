"""A text file of any size, in any encoding that people save."""

import codecs
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from runyard_shared.documents import detect_encoding, document_name
from runyard_shared.errors import InvalidArgument

_PART_BYTES = 1 << 16
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A decoder reads ahead, so its own error would not tell the line.
_MARK_BAD_BYTES = "runyard.nul"
codecs.register_error(_MARK_BAD_BYTES, lambda error: ("\0", getattr(error, "end", 0)))


class TextFile:
    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name = name
        start = file.read(_PART_BYTES)
        if start.startswith(_WORKBOOK_MARKS):
            raise self.problem(1, "this is a workbook, such as .xlsx, and not text. Save it as CSV UTF-8.")
        self._encoding = detect_encoding(start, iter(lambda: file.read(_PART_BYTES), b""))
        self._text = io.TextIOWrapper(file, self._encoding, _MARK_BAD_BYTES)

    def lines(self) -> Iterator[str]:
        """From the start, with `\\n` line ends. Only one pass can be under way at a time."""
        self._text.seek(0)
        for number, line in enumerate(iter(self._text.readline, ""), 1):
            if "\0" in line:
                raise self.problem(number, f"this is not {self._encoding} text. Save the file as UTF-8.")
            # Joined files have a byte order mark each, and DOS tools end theirs with Ctrl-Z.
            yield line.lstrip("\ufeff").removesuffix("\x1a")

    def problem(self, line: int, cause: str) -> InvalidArgument:
        return InvalidArgument(f"{self.name}, line {line}: {cause}")


@contextmanager
def open_text(path: str) -> Iterator[TextFile]:
    """`-` is standard input."""
    name = document_name(path)
    with ExitStack() as stack:
        try:
            file: IO[bytes] = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            if not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
        except OSError as error:
            raise InvalidArgument(
                f"{name} cannot be read: {error.strerror}. Give the path of a CSV or JSONL file."
            ) from None
        yield TextFile(name, file)
