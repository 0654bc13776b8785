"""A web server on loopback, which serves what a test tells it to and notes what it is asked."""

import re
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from tests.loopback import KeepAliveHandler, LoopbackServer


class Reply(NamedTuple):
    status: int = 200
    body: bytes = b""
    headers: tuple = ()
    pause: float = 0  # before each byte of the body
    length: int | None = -1  # what Content-Length says, if not the truth; None leaves it out


class WebServer(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.pages = {}  # by path and query: a Reply, or a list of them for one request after another
        self.is_down = lambda path: False
        self.latency = 0.0
        self.asked, self.served = Counter(), Counter()
        self.times, self.agents = [], set()
        self.busy = self.most_busy = 0
        self.lock = threading.Lock()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def reply_to(self, path):
        self.asked[path] += 1
        self.times.append(time.monotonic())
        if self.is_down(path):
            return Reply(503)
        reply = self.pages.get(path, Reply(404))
        reply = reply.pop(0) if isinstance(reply, list) else reply
        self.served[path] += reply.status == 200
        return reply


class _Handler(KeepAliveHandler):
    def do_GET(self):
        server = self.server
        with server.lock:
            server.agents.add(self.headers["User-Agent"])
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
            reply = server.reply_to(self.path)
        time.sleep(server.latency)
        with server.lock:
            server.busy -= 1
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            reply = reply._replace(status=206, body=reply.body[int(span[1]) : int(span[2]) + 1])
        self.send_response(reply.status)
        for header in reply.headers:
            self.send_header(*header)
        if reply.length is not None:
            self.send_header("Content-Length", str(len(reply.body) if reply.length < 0 else reply.length))
        self.end_headers()
        self.close_connection = reply.length != -1
        if self.command == "HEAD":
            return
        with suppress(OSError):
            for chunk in map(int.to_bytes, reply.body) if reply.pause else [reply.body]:
                time.sleep(reply.pause)
                self.wfile.write(chunk)

    do_HEAD = do_GET
