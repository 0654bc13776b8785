"""Fetches URLs that strangers chose: only from public addresses, within limits, and as a good guest."""

import asyncio
import email.utils
import errno
import functools
import ipaddress
import os
import random
import re
import socket
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import aiohttp
from yarl import URL

from shardsmith.common.text import format_bytes
from shardsmith.errors import Unusable
from shardsmith.storage.links import DEAD, OPTED_OUT, PRIVATE, UNREACHABLE

AGENT = "shardsmith"
CONNECTIONS, HOST_CONNECTIONS = 256, 32  # in each process
MOST_REDIRECTS = 5
ATTEMPTS = 4
FIRST_PAUSE = 1.0  # seconds; it doubles
SILENT_SECONDS, TOTAL_SECONDS = 10.0, 60.0
FAILURES_OF_A_DOWN_HOST = 32  # URLs in a row

_OPT_OUTS = frozenset({"noai", "noimageai", "noindex", "noimageindex", "none"})
_RULES_WITH_VALUES = ("unavailable_after", "max-snippet", "max-image-preview", "max-video-preview")
_WELL_FORMED = re.compile(r"(?:[\w.~:/?#@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})+", re.ASCII)
_REDIRECTS = (301, 302, 303, 307, 308)
# Python calls these global, but clouds serve their machines there.
_INTERNAL = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "168.63.129.16/32")))
_NAT64, _UNICAST = ipaddress.ip_network("64:ff9b::/96"), ipaddress.ip_network("2000::/3")


def is_public(address: str) -> bool:
    """Says whether anyone could reach this IP address. One that wraps an IPv4 address is judged by that."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        wrapped = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        return is_public(str(wrapped)) if wrapped else ip in _UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _INTERNAL)


class _PrivateAddress(OSError):
    pass


def _public_socket(candidate: Any) -> socket.socket:
    """Judges the very address that is about to be connected to, so no name, spelling or redirect gets round it."""
    family, kind, protocol, _, address = candidate
    if not is_public(address[0]):
        raise _PrivateAddress(errno.EACCES, "the address is not public")
    return socket.socket(family, kind, protocol)


def opt_out_in(headers: Iterable[str]) -> str | None:
    """Gives the rule of these X-Robots-Tag headers that forbids the use, unless it is meant for another robot."""
    for header in headers:
        robot = AGENT
        for rule in map(str.strip, header.lower().split(",")):
            name, colon, rest = map(str.strip, rule.partition(":"))
            if colon and name not in _RULES_WITH_VALUES and " " not in name:
                robot, rule = name, rest
            if robot in (AGENT, "*") and (found := _OPT_OUTS.intersection(rule.split())):
                return min(found)
    return None


def _parsed(url: str) -> URL:
    """Leaves a well-formed URL as it is spelt, since a signature may cover its escapes."""
    return URL(url, encoded=bool(_WELL_FORMED.fullmatch(url)))


def _is_page(content_type: str, start: bytes) -> bool:
    """Some servers call every file HTML, and some call no page so."""
    text = start[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    return text.startswith((b"<!doctype html", b"<html")) or ("html" in content_type and text[:1] in (b"<", b""))


def _seconds_in(retry_after: str) -> float:
    if retry_after.isascii() and retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


class Body(Protocol):
    def clear(self) -> None: ...
    def write(self, chunk: bytes) -> None: ...


class _PassingFault(Exception):
    """Another try may succeed."""


class Client:
    """Holds a process's connections, and runs its event loop on a thread."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(ThreadPoolExecutor(CONNECTIONS))  # it looks up the names
        self.connections = asyncio.Semaphore(CONNECTIONS)
        self.not_before: dict[str, float] = {}  # by host, what Retry-After has asked for
        self._slots: weakref.WeakValueDictionary[str, asyncio.Semaphore] = weakref.WeakValueDictionary()
        threading.Thread(target=self.loop.run_forever, name="downloads", daemon=True).start()

    def slots(self, host: str) -> asyncio.Semaphore:
        return self._slots.get(host) or self._slots.setdefault(host, asyncio.Semaphore(HOST_CONNECTIONS))


@functools.cache
def _client_of(process: int) -> Client:
    return Client()


@dataclass
class _Download:
    url: URL  # after the redirects so far
    body: Body
    seconds_left: float


class Fetcher:
    """Fetches the URLs of one task. Its coroutines run on `loop`."""

    def __init__(self, most_bytes: int, allow_private_hosts: bool) -> None:
        self._client = _client_of(os.getpid())
        self.loop = self._client.loop
        self._most_bytes = most_bytes
        self._make_socket = None if allow_private_hosts else _public_socket
        self._failures: Counter[str] = Counter()  # in a row, by host

    @functools.cached_property
    def _http(self) -> aiohttp.ClientSession:
        """It uses no proxy, which would hide the address, and drops idle connections soon, as hosts are many."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1, socket_factory=self._make_socket),
            headers={"User-Agent": f"{AGENT} (image dataset downloader)", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=SILENT_SECONDS, sock_read=SILENT_SECONDS),
        )

    async def close(self) -> None:
        await self._http.close()

    async def fetch(self, url: str, body: Body) -> None:
        """Writes the image to `body`, or raises Unusable."""
        try:
            download = _Download(_parsed(url), body, TOTAL_SECONDS)
            for _ in range(MOST_REDIRECTS + 1):
                if not (location := await self._visit(download)):
                    return
                download.url = download.url.join(_parsed(location))
        except ValueError:
            raise Unusable(DEAD, "it is, or leads to, no valid http(s) URL") from None
        raise Unusable(DEAD, f"it is redirected more than {MOST_REDIRECTS} times")

    async def _visit(self, download: _Download) -> str | None:
        """Gives where a redirect leads. Waiting for a turn at the host does not count against the time."""
        if download.url.scheme not in ("http", "https"):
            raise ValueError
        host = f"{download.url.host}:{download.url.port}".lower()
        async with self._client.slots(host), self._client.connections:
            if self._failures[host] >= FAILURES_OF_A_DOWN_HOST:
                raise Unusable(UNREACHABLE, f"its host failed for {FAILURES_OF_A_DOWN_HOST} URLs in a row")
            deadline, is_up = self.loop.time() + download.seconds_left, True
            try:
                async with asyncio.timeout_at(deadline):
                    return await self._with_retries(download, host, deadline)
            except (TimeoutError, _PassingFault) as fault:
                is_up = False
                raise Unusable(UNREACHABLE, str(fault) or f"it took over {TOTAL_SECONDS:g} seconds") from None
            finally:
                download.seconds_left = deadline - self.loop.time()
                self._failures[host] = 0 if is_up else self._failures[host] + 1

    async def _with_retries(self, download: _Download, host: str, deadline: float) -> str | None:
        async def attempt() -> str | None:
            while (start := self._client.not_before.get(host, 0)) > self.loop.time():
                if start > deadline:
                    raise _PassingFault("its host asked for a pause (Retry-After)")
                await asyncio.sleep(start - self.loop.time())
            return await self._request(download, host)

        for number in range(ATTEMPTS - 1):
            try:
                return await attempt()
            except _PassingFault:
                if self._client.not_before.get(host, 0) > deadline:
                    raise
            await asyncio.sleep(FIRST_PAUSE * 2**number * random.uniform(0.5, 1))
        return await attempt()

    async def _request(self, download: _Download, host: str) -> str | None:
        """Makes one try. The client's own messages are not passed on, as they show the URL."""
        try:
            async with self._http.get(download.url, allow_redirects=False) as reply:
                if reply.status in _REDIRECTS and (location := reply.headers.get("Location")):
                    return location
                self._check_status(reply, host)
                await self._receive(reply, download.body)
                return None
        except aiohttp.InvalidURL:
            raise ValueError from None
        except aiohttp.ClientSSLError:
            raise Unusable(UNREACHABLE, "its host's certificate or TLS is not valid") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            cause = getattr(error, "os_error", None)
            if isinstance(cause, _PrivateAddress):
                raise Unusable(PRIVATE, "it leads to a private address; see --allow_private_hosts") from None
            if isinstance(cause, socket.gaierror) and cause.errno != socket.EAI_AGAIN:
                raise Unusable(UNREACHABLE, "its host's name is not known") from None
            raise _PassingFault(f"the connection failed ({type(error).__name__})") from None

    def _check_status(self, reply: aiohttp.ClientResponse, host: str) -> None:
        if reply.status in (408, 425, 429) or reply.status >= 500:
            if (pause := _seconds_in(reply.headers.get("Retry-After", "").strip())) > 0:
                pauses = self._client.not_before
                pauses[host] = max(pauses.get(host, 0), self.loop.time() + pause)
            raise _PassingFault(f"status {reply.status}")
        if reply.status not in (200, 203):
            raise Unusable(DEAD, f"status {reply.status}")
        if rule := opt_out_in(reply.headers.getall("X-Robots-Tag", ())):
            raise Unusable(OPTED_OUT, f"its server says X-Robots-Tag: {rule}")

    async def _receive(self, reply: aiohttp.ClientResponse, body: Body) -> None:
        body.clear()
        size = 0
        async for chunk in reply.content.iter_any():
            if not size and _is_page(reply.headers.get("Content-Type", ""), chunk):
                raise Unusable(DEAD, f"status {reply.status}, but with a web page in place of an image")
            size += len(chunk)
            if max(size, reply.content_length or 0) > self._most_bytes:
                raise Unusable("oversized", f"it is over the limit of {format_bytes(self._most_bytes)} for a download")
            body.write(chunk)
        if not size:
            raise Unusable(DEAD, f"status {reply.status}, but with no content")
