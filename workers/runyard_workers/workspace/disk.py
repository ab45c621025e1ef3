"""One folder on disk, which no path or link can leave. Everything here blocks, so call it in a thread."""

import fcntl
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from runyard_shared.errors import ConfigurationError
from runyard_workers.workspace import paths
from runyard_workers.workspace.paths import FileError, FileMissing, TooManyFiles
from runyard_workers.workspace.root import inside_root

MAX_LISTED = 50_000

Kind = Literal["file", "folder"]

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True, slots=True)
class Disk:
    """Takes paths from `clean_path`.

    A path is resolved and checked, then opened part by part without following links. A link that
    is put in its way after the check therefore fails the call.
    """

    root: Path
    top: Path

    @classmethod
    def open(cls, root: Path | None, field: str, path: str, *, must_exist: bool) -> Self:
        top = inside_root(root, field, path)
        if not os.path.isdir(top) and (must_exist or os.path.lexists(top)):
            raise ConfigurationError(f"{field} {path!r} is not a folder in the worker's --workspace-root.")
        return cls(inside_root(root, field, paths.TOP), top)

    def kind(self, path: str) -> Kind | None:
        """None also for a special file, such as a pipe."""
        real = self._resolve(path)
        return "folder" if os.path.isdir(real) else "file" if os.path.isfile(real) else None

    def read(self, path: str) -> bytes:
        real = self._resolve_file(path)
        with _explained(path), self._folder(real.parent) as folder:
            return _read(folder, real.name, path)

    def write(self, path: str, data: bytes) -> None:
        real = self._resolve_file(path)
        with _explained(path), self._folder(real.parent, create=True) as folder:
            _lock(folder)
            _replace(folder, real.name, path, data)

    def update(self, path: str, change: Callable[[bytes], bytes]) -> bytes:
        real = self._resolve_file(path)
        with _explained(path), self._folder(real.parent) as folder:
            _lock(folder)
            data = change(_read(folder, real.name, path))
            _replace(folder, real.name, path, data)
            return data

    def list(self, path: str, recursive: bool) -> list[str]:
        """Files, and unless `recursive` also folders, which end in a slash."""
        found: list[str] = []
        waiting, seen = deque([path]), 0
        while waiting:
            folder = waiting.popleft()
            for name, kind, is_link in self._entries(folder, must_open=folder == path):
                if (seen := seen + 1) > MAX_LISTED:
                    raise TooManyFiles(f"{path!r} holds over {MAX_LISTED:,} entries. Name a folder in it.")
                if kind == "file":
                    found.append(name)
                elif kind == "folder" and not recursive:
                    found.append(f"{name}/")
                elif kind == "folder" and not is_link and os.path.basename(name) != ".git":
                    waiting.append(name)
        return found

    def _entries(self, path: str, must_open: bool) -> Iterator[tuple[str, Kind | None, bool]]:
        try:
            with _explained(path), self._folder(self._resolve(path)) as folder, os.scandir(folder) as entries:
                for entry in entries:
                    name = paths.prefix_of(path) + entry.name
                    yield name, self._kind_of(entry, name), entry.is_symlink()
        except FileError:
            if must_open:
                raise

    def _kind_of(self, entry: os.DirEntry[str], path: str) -> Kind | None:
        if not paths.is_usable(path):
            return None
        if not entry.is_symlink():
            return "folder" if entry.is_dir() else "file" if entry.is_file() else None
        with suppress(FileError):
            return self.kind(path)
        return None

    def _resolve(self, path: str) -> Path:
        with _explained(path):
            real = Path(os.path.realpath(self.top / path))
        if not real.is_relative_to(self.top):
            raise paths.outside(path)
        return real

    def _resolve_file(self, path: str) -> Path:
        if (real := self._resolve(path)) == self.top:
            raise paths.is_a_folder(path)
        return real

    @contextmanager
    def _folder(self, real: Path, create: bool = False) -> Iterator[int]:
        folder = os.open(self.root, _FOLDER)
        try:
            for part in real.relative_to(self.root).parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=folder)
                parent, folder = folder, os.open(part, _FOLDER, dir_fd=folder)
                os.close(parent)
            yield folder
        finally:
            os.close(folder)


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except FileNotFoundError:
        raise FileMissing(path) from None
    except OSError as error:
        raise FileError(f"{path!r} cannot be used: {error.strerror}.") from None


def _lock(folder: int) -> None:
    """Against other runs and processes, until the folder is closed. The file itself gets replaced."""
    # Some network filesystems cannot lock a folder.
    with suppress(OSError):
        fcntl.flock(folder, fcntl.LOCK_EX)


def _regular_mode(folder: int, name: str, path: str) -> int:
    mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
    if stat.S_ISDIR(mode):
        raise paths.is_a_folder(path)
    if not stat.S_ISREG(mode):
        raise FileError(f"{path!r} is not a regular file.")
    return mode


def _read(folder: int, name: str, path: str) -> bytes:
    _regular_mode(folder, name, path)
    # Without O_NONBLOCK, a pipe that took the file's place just now would block for ever.
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        size = os.fstat(file.fileno()).st_size
        paths.check_size(path, size)
        return file.read(size)


def _replace(folder: int, name: str, path: str, data: bytes) -> None:
    """By renaming, so that neither a reader nor a crash finds half a file."""
    paths.check_size(path, len(data))
    mode = None
    with suppress(FileNotFoundError):
        mode = _regular_mode(folder, name, path)
        if not mode & 0o222 or not os.access(name, os.W_OK, dir_fd=folder):
            raise FileError(f"{path!r} is read-only.")
    draft = f".runyard-{os.urandom(6).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode & 0o777)
            file.write(data)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
