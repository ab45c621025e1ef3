"""Real Redis servers that a test may kill, and start again on the same port and data."""

from pathlib import Path

from runyard_workers.commands.child_process import ChildProcess
from runyard_workers.commands.private_redis import claimable_port, find_server


class DurableRedis:
    """Keeps every write that it acknowledged. `extra_args` override its settings, and may use `directory`."""

    def __init__(self, directory, *extra_args, port=None):
        self.directory = Path(directory)
        self.extra_args = [str(word) for word in extra_args]
        self.port = port or claimable_port()
        self.process = None

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        command = [
            find_server(),
            *("--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.directory), "--save", ""),
            *("--appendonly", "yes", "--appendfsync", "always", *self.extra_args),
        ]
        self.process = ChildProcess("Redis", command, ready="(?i)ready to accept connections")
        self.process.wait_ready()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process = None

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
