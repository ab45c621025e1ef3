"""The services of docker-compose.yml as local processes, since the tests have no container engine.

Commands, environments and health checks are the file's. Only paths, hosts and ports are made local.
"""

import os
import re
import socket
import subprocess
import sysconfig
from contextlib import ExitStack

import yaml

from runyard_workers.commands.child_process import ChildProcess
from runyard_workers.commands.private_redis import find_server
from tests.support.environment import child_environment
from tests.support.paths import ROOT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
SECRETS = {"REDIS_PASSWORD": "r3d1s", "RUNYARD_API_TOKEN": "t0ken" * 8, "FLOWER_BASIC_AUTH": "ops:sesame"}
_VARIABLE = re.compile(r"\$\{(\w+)(?::\?[^}]*|:-([^}]*))?\}")
_PORTS = {"redis": 6379, "gateway": 8700, "flower": 5555, "worker": 8702}


class LocalStack(ExitStack):
    """`variables` stands for the .env file."""

    def __init__(self, directory, variables):
        super().__init__()
        self._directory, self._variables = directory, variables
        self.ports = {name: _free_port() for name in _PORTS}

    def start(self, name):
        service = SERVICES[name]
        if name == "worker":
            # Each container has its own loopback.
            self.ports[name] = _free_port()
        mounts = dict(self._local(volume).split(":")[1::-1] for volume in service.get("volumes", ()))
        command = [
            str(ROOT / mounts[word]) if word in mounts else self._local(word) for word in service["command"]
        ]
        if name == "redis":
            command = [find_server(), *command[1:], "--bind", "127.0.0.1", "--port", str(self.ports[name])]
        cwd = ROOT / mounts["/app"] if "/app" in mounts else self._directory
        process = ChildProcess(name, command, ready=r"\b[Rr]eady\b", env=self._environment(service), cwd=cwd)
        self.callback(process.kill)
        kind, *check = map(self._local, service["healthcheck"]["test"])
        if kind == "CMD-SHELL":
            check = ["sh", "-c", check[0].replace("redis-cli", f"redis-cli -p {self.ports['redis']}")]
        # As under a Docker that has a proxy set. Nothing listens on it.
        env = self._environment(service) | {"http_proxy": f"http://127.0.0.1:{_free_port()}", "no_proxy": ""}
        process.is_healthy = lambda: subprocess.run(check, env=env, capture_output=True).returncode == 0
        return process

    def url(self, name):
        return f"http://127.0.0.1:{self.ports[name]}"

    def _environment(self, service):
        own = {
            name: self._variables.get(name) if value is None else self._local(value)
            for name, value in service["environment"].items()
        }
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        return child_environment({"PATH": path}, own)

    def _local(self, text):
        for name, port in _PORTS.items():
            text = re.sub(rf"\b{port}\b", str(self.ports[name]), text)
        text = text.replace("@redis:", "@127.0.0.1:").replace("0.0.0.0", "127.0.0.1")
        return _VARIABLE.sub(lambda match: self._variables.get(match[1]) or match[2], text)


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
