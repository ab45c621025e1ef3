"""Keeping every path that a spec names inside the worker's workspace root."""

import os
from pathlib import Path

from runyard_shared.errors import ConfigurationError


def inside_root(root: Path | None, field: str, path: str) -> Path:
    """The real place of `path`, with its links followed."""
    if root is None:
        otherwise = "leave agentDir out" if field == "agentDir" else "use filesystemMode 'vfs-only'"
        raise ConfigurationError(
            f"{field} needs the disk, and this worker has no --workspace-root. Start it with one, "
            f"or {otherwise}."
        )
    real_root = Path(os.path.realpath(root))
    real = None if "\0" in path else Path(os.path.realpath(real_root / path))
    if real is None or not real.is_relative_to(real_root):
        raise ConfigurationError(
            f"{field} {path!r} is outside the worker's --workspace-root. Give a path inside it."
        )
    return real
