"""The names of a run's files, and what can be wrong with a file."""

import os
import re

from runyard_shared.errors import RunyardError
from runyard_shared.wire.fields import MAX_NAME_LENGTH, scratch_path

MAX_FILE_BYTES = 8 << 20
TOP = "."

AnyPath = str | os.PathLike[str]

_UNUSABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


class FileError(RunyardError):
    """A file cannot be read or written. The text never shows where the workspace is."""

    code = "file_error"


class FileMissing(FileError, FileNotFoundError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path!r} does not exist.")


class TooManyFiles(FileError):
    pass


def clean_path(path: AnyPath) -> str:
    """The one spelling of a path that stays inside the workspace, links aside."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise FileError(f"A path must be text, not {type(text).__name__}.")
    if not is_usable(text):
        raise FileError(f"A path may have at most {MAX_NAME_LENGTH} characters, and no control characters.")
    clean = scratch_path(text)
    if clean.partition("/")[0] in ("", ".."):
        raise outside(text)
    return clean


def is_usable(path: str) -> bool:
    return len(path) <= MAX_NAME_LENGTH and not _UNUSABLE.search(path)


def prefix_of(folder: str) -> str:
    return "" if folder == TOP else f"{folder}/"


def check_size(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise FileError(f"{path!r} is over the limit of {MAX_FILE_BYTES >> 20} MiB for one file.")


def outside(path: str) -> FileError:
    return FileError(f"{path!r} is outside the workspace. Give a relative path that stays inside it.")


def below_a_file(path: str, file: str) -> FileError:
    return FileError(f"{path!r} cannot be written, because {file!r} is a file.")


def is_a_folder(path: str) -> FileError:
    return FileError(f"{path!r} is a folder, not a file.")
