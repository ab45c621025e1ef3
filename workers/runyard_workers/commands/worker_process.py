"""Start `runyard worker` as a child process."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from runyard_workers.commands.child_process import ChildProcess


def spawn_worker(
    app: str | None,
    env: Mapping[str, str],
    *,
    cwd: Path | None = None,
    on_line: Callable[[str], None] | None = None,
) -> ChildProcess:
    # -P keeps a file called runyard.py in the user's directory from standing in for the package.
    command = [sys.executable, "-P", "-u", "-m", "runyard", "worker", *(["--app", app] if app else [])]
    return ChildProcess("The worker", command, ready=r"\bready\b", env=env, cwd=cwd, on_line=on_line)
