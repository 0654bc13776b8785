"""The GCS emulator, and a proxy that gives it what it lacks: paging, preconditions, keep-alive, latency and faults."""

import http.client
import json
import os
import re
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

import requests

from tests import support

FAULTS = ("429", "500", "503", "reset", "short", "stall", "lost_reply")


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


class GcsProxy(ThreadingHTTPServer):
    """Set `page_size`, `latency` (seconds) or `fault`, a function of method and path that gives a FAULT or None."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, emulator):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.emulator = urlsplit(emulator).netloc
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.page_size = 1000
        self.latency = 0.0
        self.stall_seconds = 2.0
        self.fault = lambda method, path: None
        self.requests = []
        self.connections = 0
        self.lock = threading.Lock()  # a precondition and its write are one step

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients are killed in the middle of requests on purpose."""

    def forward(self, method, path, body=b"", headers=None):
        connection = http.client.HTTPConnection(self.emulator, timeout=120)
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()
        finally:
            connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections += 1

    def log_message(self, *_):
        pass

    def serve(self):
        server = self.server
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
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
            status, headers, content = self.answer(body)
        if fault == "lost_reply":
            return self.reset()
        return self.reply(status, headers, content, cut=fault == "short")

    do_GET = do_POST = do_PUT = do_DELETE = do_PATCH = serve

    def answer(self, body):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        wanted = query.get("ifGenerationMatch")
        if wanted is not None and self.generation(url.path, body) != wanted:
            return 412, {}, b"{}"
        if query.get("alt") == "media" and query.get("generation") not in (None, self.generation(url.path, body)):
            return 404, {}, b"{}"
        status, headers, content = self.server.forward(self.command, self.path, body, dict(self.headers))
        if self.command == "GET" and url.path.endswith("/o") and status == 200:
            content = self.page(json.loads(content), query.get("pageToken", ""))
        if "Location" in headers:
            headers["Location"] = re.sub("^http://[^/]+", self.server.address, headers["Location"])
        return status, headers, content

    def generation(self, path, body):
        path = path.removeprefix("/download").removeprefix("/upload")
        if path.endswith("/o"):
            path += "/" + quote(json.loads(re.search(rb"\{.*\}", body)[0])["name"], safe="")
        status, _, content = self.server.forward("GET", path)
        return json.loads(content)["generation"] if status == 200 else "0"

    def page(self, listing, after):
        rows = [(item["name"], item) for item in listing["items"]] + [(name, None) for name in listing["prefixes"]]
        rows = sorted((row for row in rows if row[0] > after), key=lambda row: row[0])
        shown = rows[: self.server.page_size]
        page = {"items": [item for _, item in shown if item], "prefixes": [name for name, item in shown if not item]}
        return json.dumps(page | ({"nextPageToken": shown[-1][0]} if len(rows) > len(shown) else {})).encode()

    def reply(self, status, headers, content, cut=False):
        self.send_response(status)
        for name, value in headers.items():
            if name.lower() not in ("content-length", "connection", "date", "server"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if cut else content)
        self.close_connection = cut

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True
