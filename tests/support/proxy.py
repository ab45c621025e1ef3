"""A loopback TCP proxy that breaks connections in the ways that networks do."""

import socket
import threading
from contextlib import suppress


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.is_stalled = False
        self.drops_reply = False

    def cut(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self.replies_dropped = 0
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        self._links = set()
        self._doomed_request = None
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, name="proxy", daemon=True)

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def cut(self):
        """Close every connection."""
        with self._lock:
            for link in self._links:
                link.cut()

    def stall(self):
        """The connections that exist now swallow everything for good, a close included. New ones work."""
        with self._lock:
            for link in self._links:
                link.is_stalled = True

    def drop_next_reply(self, containing=b""):
        """Forward the next request that holds these bytes, and cut its connection in place of the reply."""
        self._doomed_request = containing

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        # Closing a socket does not wake a thread that is accepting on it.
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self._closing.is_set():
                client.close()
                return
            try:
                link = _Link(client, socket.create_connection(("127.0.0.1", self.target_port)))
            except OSError:
                client.close()
                continue
            with self._lock:
                self._links.add(link)
            threading.Thread(target=self._serve, args=(link,), daemon=True).start()

    def _serve(self, link):
        for end in (link.client, link.server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=self._forward_replies, args=(link,), daemon=True)
        replies.start()
        self._forward_requests(link)
        replies.join()
        with self._lock:
            self._links.discard(link)
            link.client.close()
            link.server.close()

    def _forward_requests(self, link):
        with suppress(OSError):
            while data := link.client.recv(65_536):
                if link.is_stalled:
                    continue
                with self._lock:
                    if self._doomed_request is not None and self._doomed_request in data:
                        self._doomed_request, link.drops_reply = None, True
                link.server.sendall(data)
        if not link.is_stalled:
            link.cut()

    def _forward_replies(self, link):
        with suppress(OSError):
            while data := link.server.recv(65_536):
                if link.drops_reply:
                    self.replies_dropped += 1
                    break
                if not link.is_stalled:
                    link.client.sendall(data)
        if not link.is_stalled:
            link.cut()
