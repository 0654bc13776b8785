"""Serves the page on loopback. Nothing in a request is ever taken for a file's name."""

import json
import logging
import re
import secrets
import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from typing import Any

import msgspec

from shardsmith import storage
from shardsmith.common.hashing import digest
from shardsmith.dataset import snapshots
from shardsmith.dataset.findings import AUDIT
from shardsmith.dataset.manifest import DUPLICATES, MANIFEST
from shardsmith.errors import ShardsmithError
from shardsmith.viewer import marks
from shardsmith.viewer.session import CALLS, Question, Session

logger = logging.getLogger(__name__)

_FILES = {
    "": ("page.html", "text/html"),
    "page.js": ("page.js", "text/javascript"),
    "page.css": ("page.css", "text/css"),
}
# A site that points its own name at loopback still sends that name. A tunnel may change the port.
_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_LONGEST_QUESTION = 1 << 16
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Viewer(ThreadingHTTPServer):
    """Listens for the page of DATASET or DATASET@VERSION."""

    request_queue_size = 64

    def __init__(self, dataset: str, port: int = 0, marks_folder: str | None = None) -> None:
        self.token = secrets.token_urlsafe(16)
        self.first = snapshots.open_version(dataset)
        self.session: Session | None = None
        self._dataset = dataset
        self._marks_folder = marks.folder_for(self.first.output, marks_folder)
        self._lock = threading.Lock()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise ShardsmithError(f"Cannot listen on port {port} ({error}). Give another --port, or none.") from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.token}/"

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Answers from other threads. A browser can load the page while this one reads the table of samples."""
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        try:
            self.up_to_date()
            yield
        finally:
            self.shutdown()

    def up_to_date(self) -> Session:
        """Opens the dataset, and again after each commit, audit or report."""
        with self._lock:
            files = (storage.join(self.first.output, name) for name in (MANIFEST, AUDIT, DUPLICATES))
            state = digest([storage.stat(file) for file in files])
            if not (self.session and self.session.state == state):
                self.session = Session(snapshots.open_version(self._dataset), self._marks_folder, state)
            return self.session


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 60

    def do_GET(self) -> None:
        if (name := self._name_among(_FILES)) is not None:
            file, kind = _FILES[name]
            self._send(HTTPStatus.OK, resources.files(__package__).joinpath(file).read_bytes(), kind)

    def do_POST(self) -> None:
        if (call := self._name_among(CALLS)) is not None:
            status, answer = self._answer(call)
            self._send(status, json.dumps(answer).encode(), "application/json")

    def _name_among(self, names: Container[str]) -> str | None:
        """Gives what is asked for, or refuses the request."""
        token, slash, name = self.path.removeprefix("/").partition("/")
        has_token = slash and secrets.compare_digest(token.encode(), self.server.token.encode())
        if not (has_token and _OUR_HOST.fullmatch(self.headers.get("Host", ""))):
            self._send(HTTPStatus.FORBIDDEN, b"Open the whole URL that `shardsmith view` printed.\n")
        elif name not in names:
            self._send(HTTPStatus.NOT_FOUND, b"There is no such page.\n")
        else:
            return name
        return None

    def _answer(self, call: str) -> tuple[HTTPStatus, dict[str, Any]]:
        try:
            length = min(max(0, int(self.headers.get("Content-Length", 0))), _LONGEST_QUESTION)
            question = msgspec.convert(json.loads(self.rfile.read(length)), Question)
        except (ValueError, RecursionError):
            return HTTPStatus.BAD_REQUEST, {"error": "The request cannot be read."}
        try:
            if call in ("dataset", "mark") or not (session := self.server.session):
                session = self.server.up_to_date()
            if call != "dataset" and question.state != session.state:
                return HTTPStatus.CONFLICT, {"error": "The dataset has changed."}
            return HTTPStatus.OK, session.answer(call, question)
        except ShardsmithError as error:
            return HTTPStatus.UNPROCESSABLE_ENTITY, {"error": str(error)}
        except Exception as fault:
            logger.error("This is a fault in Shardsmith. Please report it with the lines below.", exc_info=fault)
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": "This is a fault in Shardsmith. See its terminal."}

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):  # the page was closed
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        """Logs no request, since each holds the token."""
