"""Run the `runyard` command as a user would."""

import subprocess
import sys
from pathlib import Path

from runyard_workers.commands.child_process import ChildProcess
from tests.support.environment import child_environment

RUNYARD = [sys.executable, "-m", "runyard"]


def run_command(*args, cwd, env=None, stdin="", program=RUNYARD):
    """Run it to its end. Whatever the status, it may show no traceback."""
    done = subprocess.run(
        [*program, *map(str, args)],
        cwd=cwd,
        env=child_environment(env),
        input=stdin.encode(),
        capture_output=True,
        timeout=90,
    )
    # Decoded here, because text mode would hide carriage returns.
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def start_command(*args, cwd, env=None, ready="."):
    """Start it in the background, in a process group of its own like a shell's foreground job."""
    command = [*RUNYARD, *map(str, args)]
    return ChildProcess("runyard", command, ready=ready, env=child_environment(env), cwd=cwd, kept_lines=None)


def children_of(pid):
    listing = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True, check=True)
    pairs = (map(int, line.split()) for line in listing.stdout.splitlines())
    return {child for child, parent in pairs if parent == pid}


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout.strip()
    return bool(state) and not state.startswith(b"Z")


def files_in(directory):
    return sorted(path.name for path in Path(directory).iterdir())
