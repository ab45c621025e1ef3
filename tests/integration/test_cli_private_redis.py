import os
import socket

import pytest
from redis import Redis

from runyard_shared.errors import InvalidArgument
from runyard_workers.commands.child_process import ChildFailed
from runyard_workers.commands.private_redis import PrivateRedis, claimable_port


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.mark.parametrize("fake", [pytest.param(False, marks=pytest.mark.real_redis), True])
def test_it_serves_scripts_and_large_values_and_then_is_gone(fake):
    value = b"0123456789abcdef" * (1 << 19)
    with PrivateRedis(fake=fake) as server, Redis.from_url(server.url) as connection:
        assert server.is_real is not fake
        assert connection.eval("return redis.call('INCRBY', KEYS[1], 7)", 1, "n") == 7
        connection.set("large", value)
        assert connection.get("large") == value
    with pytest.raises(ProcessLookupError):
        os.kill(server.process.pid, 0)


def test_a_preferred_port_is_used_only_if_free(taken_port):
    free_port = claimable_port()
    with PrivateRedis(preferred_port=free_port) as first, PrivateRedis(preferred_port=taken_port) as second:
        assert first.port == free_port
        assert second.port not in (free_port, taken_port)


def test_a_required_port_that_is_taken_is_refused(taken_port):
    with pytest.raises(InvalidArgument, match=f"Port {taken_port} .* is taken"), PrivateRedis(taken_port):
        pass


def test_a_server_that_fails_is_reported_with_its_output(tmp_path, monkeypatch):
    broken = tmp_path / "valkey-server"
    broken.write_text("#!/bin/sh\necho a library is missing\nexit 7\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ChildFailed, match=r"valkey-server ended with status 7.*\na library"), PrivateRedis():
        pass
