"""Gives staged files names that are unique to one attempt, and that say whose attempt it is."""

import os
import re
import socket
import uuid

from shardsmith.common.hashing import digest

_OWNER = re.compile(r"-on([0-9a-f]{8})by([0-9]{1,9})-")


def _machine() -> str:
    return digest(socket.gethostname())[:8]


def unique_name(stem: str) -> str:
    return f"{stem}-on{_machine()}by{os.getpid()}-{uuid.uuid4().hex[:12]}"


def has_owner(name: str) -> bool:
    return _OWNER.search(name) is not None


def is_abandoned(name: str) -> bool:
    """Says whether the process that staged a file has ended. Of another machine's processes nothing is known."""
    if not (owner := _OWNER.search(name)):
        return True  # staged by a release that named no owner
    if owner[1] != _machine():
        return False
    try:
        os.kill(int(owner[2]), 0)  # asks, and sends nothing
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
