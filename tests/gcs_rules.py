"""What Google documents of GCS and the emulator does not do. A GcsProxy answers each request through these."""

import gzip
import json
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlsplit

_ROUTE = re.compile(
    r"(?:/download|/upload)?/storage/v1/b/(?P<bucket>[^/]+)(?P<objects>/o)?(?:/(?P<name>[^/]+))?"
    r"(?:/(?P<action>moveTo|rewriteTo/b/[^/]+)/o/(?P<target>[^/]+))?"
)
_MIRROR = 1 << 62  # a generation that is taken from this falls as time passes
_RETAINED = {
    "policy": "is subject to bucket's retention policy and cannot be deleted or overwritten until 2099-01-01",
    "hold": "is under active Event-Based hold and cannot be deleted, overwritten or archived until hold is removed",
}
_BUCKET_FIELDS = {"policy": {"retentionPolicy": {"retentionPeriod": "86400"}}, "hold": {"defaultEventBasedHold": True}}
_OBJECT_FIELDS = {"policy": {"retentionExpirationTime": "2099-01-01T00:00:00.000Z"}, "hold": {"eventBasedHold": True}}


class Refusal(Exception):
    """Its arguments are a status and Google's reason."""


@dataclass
class Session:
    """A resumable upload."""

    name: str
    received: int = 0
    outcome: tuple | None = None  # the reply that ended it


class Exchange:
    """One request, and the status, headers and content of its reply."""

    def __init__(self, proxy, method, path, headers, body):
        self.proxy, self.method, self.path, self.body = proxy, method, path, body
        self.headers = {name.title(): value for name, value in headers.items()}
        url = urlsplit(path)
        self.query = dict(parse_qsl(url.query))
        self.route = _ROUTE.fullmatch(url.path)
        self.is_download = self.query.get("alt") == "media"

    def reply(self):
        try:
            return self.answer() if self.route else self.forward()
        except Refusal as refusal:
            status, reason = refusal.args
            error = {"error": {"code": status, "message": reason, "errors": [{"message": reason}]}}
            return status, {}, (reason if self.is_download else json.dumps(error, indent=2)).encode()

    def answer(self):
        if "upload_id" in self.query:
            return self.resume(self.proxy.sessions[self.query["upload_id"]])
        if self.proxy.requester_pays and not (self.query.get("userProject") or "X-Goog-User-Project" in self.headers):
            raise Refusal(400, "Bucket is a requester pays bucket but no user project provided.")
        if not self.route["objects"]:
            self.need("bucket")
            return self.amended(self.forward(), lambda bucket: bucket | _BUCKET_FIELDS.get(self.proxy.retention, {}))
        if self.route["action"]:
            return self.copy(unquote(self.route["name"]), unquote(self.route["target"]))
        if not self.route["name"]:
            return self.list() if self.method == "GET" else self.insert()
        name = unquote(self.route["name"])
        if self.method == "DELETE":
            return self.delete(name)
        self.need("get")
        return self.download(name) if self.is_download else self.amended(self.forward(), self.shown)

    def forward(self):
        return self.proxy.forward(self.method, self.path, self.body, self.headers)

    def url_of(self, name):
        return f"/storage/v1/b/{self.route['bucket']}/o/{quote(name, safe='')}"

    def find(self, name):
        status, _, content = self.proxy.forward("GET", self.url_of(name))
        return self.shown(json.loads(content)) if status == 200 else None

    def shown(self, item):
        if self.proxy.falling_generations:
            item = item | {"generation": str(_MIRROR - int(item["generation"]))}
        return item | _OBJECT_FIELDS.get(self.proxy.retention, {})

    def amended(self, reply, amend):
        status, headers, content = reply
        return (status, headers, json.dumps(amend(json.loads(content))).encode()) if status == 200 else reply

    def need(self, *permissions):
        for permission in sorted(self.proxy.denied.intersection(permissions)):
            name = "buckets.get" if permission == "bucket" else f"objects.{permission}"
            raise Refusal(403, f"someone@example.com does not have storage.{name} access to the resource.")

    def check_may_replace(self, name):
        wanted = self.query.get("ifGenerationMatch")
        if wanted is None and not self.proxy.retention:
            return
        found = self.find(name)
        if wanted not in (None, found["generation"] if found else "0"):
            raise Refusal(412, "At least one of the pre-conditions you specified did not hold.")
        if found and self.proxy.retention:
            raise Refusal(403, f"Object '{self.route['bucket']}/{name}' {_RETAINED[self.proxy.retention]}.")

    def list(self):
        self.need("list")
        return self.amended(self.forward(), self.page)

    def page(self, listing):
        rows = [(item["name"], item) for item in listing["items"]] + [(name, None) for name in listing["prefixes"]]
        rows = sorted((row for row in rows if row[0] > self.query.get("pageToken", "")), key=lambda row: row[0])
        shown = rows[: self.proxy.page_size]
        items = [self.shown(item) for _, item in shown if item]
        if asked := re.search(r"items\((.*)\)", self.query.get("fields", "")):
            items = [{key: item[key] for key in asked[1].split(",") if key in item} for item in items]
        page = {"items": items, "prefixes": [name for name, item in shown if not item]}
        return page | ({"nextPageToken": shown[-1][0]} if len(rows) > len(shown) else {})

    def download(self, name):
        key = (self.path, self.headers.get("Range"))
        if key in self.proxy.cache:
            return self.proxy.cache[key]
        found = self.find(name)
        if not found or self.query.get("generation") not in (None, found["generation"]):
            raise Refusal(404, f"No such object: {self.route['bucket']}/{name}")
        is_compressed = found.get("contentEncoding") == "gzip"
        if is_compressed and "gzip" not in self.headers.get("Accept-Encoding", ""):  # then Range is ignored
            return 200, {}, gzip.decompress(self.proxy.forward("GET", self.path)[2])
        status, headers, content = self.forward()
        reply = status, headers | ({"Content-Encoding": "gzip"} if is_compressed else {}), content
        if self.proxy.public and "no-store" not in found.get("cacheControl", ""):
            self.proxy.cache[key] = reply
        return reply

    def delete(self, name):
        self.need("delete")
        self.check_may_replace(name)
        reply = self.forward()
        if reply[0] < 300:
            self.proxy.soft_deleted.append(name)
        return reply

    def copy(self, source, target):
        is_move = self.route["action"] == "moveTo"
        self.need("get", "create", *["delete"] * is_move)
        self.check_may_replace(target)
        if not is_move:
            return self.forward()
        self.check_may_replace(source)
        copy = f"{self.url_of(source)}/copyTo/b/{self.route['bucket']}/o/{quote(target, safe='')}"
        if (reply := self.proxy.forward("POST", copy))[0] == 200:
            self.proxy.forward("DELETE", self.url_of(source))
        return self.amended(reply, self.shown)

    def insert(self):
        self.need("create")
        name = self.query.get("name") or json.loads(re.search(rb"\{.*\}", self.body)[0])["name"]
        self.check_may_replace(name)
        if self.query.get("uploadType") != "resumable":
            return self.amended(self.forward(), self.shown)
        status, headers, content = self.forward()
        if status == 200:
            headers["Location"] = re.sub("^http://[^/]+", self.proxy.address, headers["Location"])
            self.proxy.sessions[dict(parse_qsl(urlsplit(headers["Location"]).query))["upload_id"]] = Session(name)
        return status, headers, content

    def resume(self, session):
        if self.method == "DELETE":
            session.outcome = 499, {}, b""
        if session.outcome:
            return session.outcome
        start, total = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", self.headers["Content-Range"]).groups()
        if int(start or 0) > session.received or (total == "*" and len(self.body) % (256 << 10)):
            raise Refusal(400, "Invalid request. The chunk leaves a gap, or is no multiple of 262144 bytes.")
        kept = self.body[session.received - int(start or 0) :][: self.proxy.bytes_kept_of_a_chunk]
        end = session.received + len(kept)
        if is_last := str(end) == total:
            self.check_may_replace(session.name)
        if kept:
            span = {"Content-Range": f"bytes {session.received}-{end - 1}/{total}"}
            reply, session.received = self.proxy.forward("PUT", self.path, kept, span), end
            if is_last:
                session.outcome = self.verified(session.name, self.amended(reply, self.shown))
        return session.outcome or (308, {"Range": f"bytes=0-{end - 1}"} if end else {}, b"")

    def verified(self, name, reply):
        if self.headers.get("X-Goog-Hash") in (None, f"crc32c={json.loads(reply[2])['crc32c']}"):
            return reply
        self.proxy.forward("DELETE", self.url_of(name))
        return 400, {}, b"Provided CRC32C doesn't match calculated CRC32C."
