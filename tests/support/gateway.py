"""A real gateway on a loopback port."""

import json
import os
import socket
from contextlib import contextmanager
from unittest.mock import patch

import httpx

from runyard.gateway.server import GatewayServer


def http_client(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, verify=False, timeout=60)


@contextmanager
def gateway(redis_url, **settings):
    """Gives an HTTP client that sends no token. Its `server` is the gateway, which runs in a thread."""
    with patch.dict(os.environ, {f"RUNYARD_{name.upper()}": str(value) for name, value in settings.items()}):
        server = GatewayServer("127.0.0.1", 0, redis_url)
    with server.in_background(), http_client(server.url) as http:
        http.server = server
        yield http


def refusal(response):
    """The status and code of an error, whose shape is checked."""
    body = response.json()
    assert set(body) == {"error"}, body
    assert set(body["error"]) == {"code", "message"}
    return response.status_code, body["error"]["code"]


def events_in(lines):
    for line in lines:
        if line.startswith("data: "):
            yield json.loads(line.removeprefix("data: "))


def raw_request(http, start_line, *headers, body=b"", receive_buffer=None):
    """An open socket on which a request has been sent, perhaps only in part."""
    connection = socket.socket()
    if receive_buffer:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", http.base_url.port))
    connection.sendall(
        "\r\n".join([f"{start_line} HTTP/1.1", "Host: localhost", *headers, "\r\n"]).encode() + body
    )
    return connection


def read_until(connection, marker):
    received = b""
    while marker not in received:
        piece = connection.recv(65_536)
        assert piece, f"The connection closed after {received[-500:]!r}"
        received += piece
    return received
