"""fakeredis's TCP server as a program: `python fake_redis.py PORT`."""

import select
import socket
import sys
from typing import Any

from fakeredis import TcpFakeServer


class _PatientSocket(socket.socket):
    """fakeredis makes its sockets non-blocking, so a reply larger than the send buffer would be cut."""

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self.send(unsent, flags) :]
            except BlockingIOError:
                select.select([], [self], [])


class _Server(TcpFakeServer):
    request_queue_size = 512

    def get_request(self) -> tuple[socket.socket, Any]:
        accepted, address = super().get_request()
        connection = _PatientSocket(fileno=accepted.detach())
        # Replies are written one by one, so without this every pipeline waits for a delayed ACK.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection, address


if __name__ == "__main__":
    server = _Server(("127.0.0.1", int(sys.argv[1])))
    print("Ready to accept connections", flush=True)
    server.serve_forever()
