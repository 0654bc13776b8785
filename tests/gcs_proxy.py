"""The GCS emulator, and a proxy that gives it what it lacks: the rules of gcs_rules.py, a network, and faults."""

import http.client
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import requests

from tests import gcs_rules, support
from tests.loopback import KeepAliveHandler, LoopbackServer

FAULTS = ("429", "500", "503", "reset", "short", "stall", "lost_reply")
_SLOW_BLOCK = 32 << 10


def keep_google_clients_on_loopback():
    """Call it before any of Google's code is imported: no metadata server, no real credentials, no GPU."""
    credentials = Path(tempfile.gettempdir(), f"shardsmith-test-credentials-{os.getuid()}.json")
    fake = dict.fromkeys(("client_id", "client_secret", "refresh_token", "token"), "fake")
    if not credentials.exists():
        credentials.write_text(json.dumps({"type": "authorized_user", "expiry": "2099-01-01T00:00:00Z", **fake}))
    os.environ.update(
        NO_GCE_CHECK="true",
        GOOGLE_APPLICATION_CREDENTIALS=str(credentials),
        GOOGLE_CLOUD_PROJECT="test",
        STORAGE_EMULATOR_HOST="http://127.0.0.1:1",  # so that gs:// fails on loopback until an emulator is named
        TF_CPP_MIN_LOG_LEVEL="3",
        CUDA_VISIBLE_DEVICES="",
    )


@contextmanager
def emulator():
    """Starts an emulator and gives its address."""
    port = support.free_port()
    command = ["-m", "gcp_storage_emulator", "start", "--host", "127.0.0.1", "--port", str(port), "--in-memory"]
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            support.wait_for(lambda: support.is_listening(port), "the emulator to start")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def new_bucket(address):
    name = f"bucket-{uuid.uuid4().hex[:12]}"
    requests.post(f"{address}/storage/v1/b?project=test", json={"name": name}, timeout=60).raise_for_status()
    return f"gs://{name}"


class GcsProxy(LoopbackServer):
    """Behaves as a plain bucket on a good network until a test sets the attributes below."""

    def __init__(self, emulator):
        super().__init__(_Handler)
        self.emulator = urlsplit(emulator).netloc
        self.page_size = 1000
        self.latency = 0.0  # seconds
        self.uplink = None  # see `thin_uplink`
        self.stall_seconds = 2.0
        self.fault = lambda method, path: None  # gives one of FAULTS, or None
        self.public = False  # then a download is cached for ever, unless its object says no-store
        self.requester_pays = False
        self.retention = None  # "policy" or "hold"
        self.denied = set()  # of "get", "list", "create", "delete" and "bucket"
        self.falling_generations = False
        self.bytes_kept_of_a_chunk = None

        self.cache = {}
        self.sessions = {}
        self.soft_deleted = []  # the names whose bytes a bucket would go on billing
        self.requests = []
        self.lock = threading.Lock()  # a precondition and its write are one step

    def thin_uplink(self, bytes_a_second):
        """Slows what new connections send. A large buffer at this end would hide it."""
        self.uplink = bytes_a_second
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)  # loopback's segments are huge
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SLOW_BLOCK)

    def handle_error(self, request, client_address):
        """Clients are killed in the middle of requests on purpose."""

    def new_bucket(self):
        return new_bucket(self.address)

    def answer(self, method, path, headers, body):
        return gcs_rules.Exchange(self, method, path, headers, body).reply()

    def forward(self, method, path, body=b"", headers=None):
        connection = http.client.HTTPConnection(self.emulator, timeout=120)
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()
        finally:
            connection.close()


class _Handler(KeepAliveHandler):
    def serve(self):
        server = self.server
        length = int(self.headers.get("Content-Length", 0))
        body = self.receive(length)
        if len(body) < length:
            return self.reset()
        server.requests.append((self.command, self.path))
        time.sleep(server.latency)
        fault = server.fault(self.command, self.path)
        if fault == "stall":
            time.sleep(server.stall_seconds)
        if fault in ("reset", "stall"):
            return self.reset()
        if fault and fault.isdigit():
            return self.reply(int(fault), {}, b"{}")
        with server.lock:
            status, headers, content = server.answer(self.command, self.path, self.headers, body)
        if fault == "lost_reply":
            return self.reset()
        return self.reply(status, headers, content, cut=fault == "short")

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_PATCH = serve

    def receive(self, length):
        if not self.server.uplink:
            return self.rfile.read(length)
        body = bytearray()
        while block := self.rfile.read(min(_SLOW_BLOCK, length - len(body))):
            body += block
            time.sleep(len(block) / self.server.uplink)
        return bytes(body)

    def reply(self, status, headers, content, cut=False):
        self.send_response(status)
        for name, value in headers.items():
            if name.lower() not in ("content-length", "connection", "date", "server", "transfer-encoding"):
                self.send_header(name, value)
        stated = {name.lower(): value for name, value in headers.items()}.get("content-length", "0")
        self.send_header("Content-Length", stated if self.command == "HEAD" else str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if cut else content)
        self.close_connection = cut

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True
