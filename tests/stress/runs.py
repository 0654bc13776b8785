"""Conversions as processes, and the tripwire that lets a fault fall on one chosen write."""

import functools
import math
import multiprocessing
import os
import select
import signal
import sys
import time
import traceback
from contextlib import suppress

from shardsmith.storage import azure, s3

_HANG_SECONDS = 300
_WRITING = os.O_WRONLY | os.O_RDWR


class Run:
    """Calls `program(words)` in a fork of this process, so that the time goes to the work and not to imports.

    It leads a process group, which its workers join.
    """

    def __init__(self, program, words, prepare=None):
        self._log, their_log = os.pipe()
        sys.stdout.flush()
        self.id = os.fork()
        if self.id == 0:
            _be_the_child(their_log, program, words, prepare)
        os.setpgid(self.id, self.id)
        os.close(their_log)

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.id, number)

    def wait(self):
        """Gives the exit status, or minus the signal. The log ends only when the workers have ended too."""
        deadline, log, ended = time.monotonic() + _HANG_SECONDS, b"", False
        while not ended and select.select([self._log], [], [], max(0, deadline - time.monotonic()))[0]:
            log += (more := os.read(self._log, 1 << 16))
            ended = not more
        if not ended:
            self.signal_all(signal.SIGKILL)
        os.close(self._log)
        self.text = log.decode(errors="replace")
        self.status = os.waitstatus_to_exitcode(os.waitpid(self.id, 0)[1])
        assert ended, f"the run hung, or left a process behind: {self.text}"
        return self.status

    def succeed(self):
        assert self.wait() == 0, self.text


def _be_the_child(log, program, words, prepare):
    status = 0
    try:
        os.setpgid(0, 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        if prepare:
            prepare()
        program(words)
    except SystemExit as stop:
        print(stop.code, file=sys.stderr)
        status = 1
    except BaseException:
        traceback.print_exc()
        status = 99
    finally:
        os._exit(status)


class Tripwire:
    """Counts the writes of a run and its workers, and calls `action` just before the one numbered `at`.

    A write is an open for writing, a rename, a link or a deletion below `output`, or a request that changes a bucket.
    The action waits for a write at which `when()` holds. With `lasting`, it is repeated before every later write.
    """

    def __init__(self, output, at=math.inf, action=None, when=lambda: True, lasting=False):
        self._output, self._at, self._action, self._when, self._lasting = output, at, action, when, lasting
        # Without a lock, which a killed worker might hold. Two writes at one instant may count as one.
        self._shared = multiprocessing.RawArray("i", 3)

    writes = property(lambda self: self._shared[0])
    writes_before_commit = property(lambda self: self._shared[1], doc="It is 0 until the journal is claimed.")
    struck = property(lambda self: bool(self._shared[2]))

    def install(self):
        """Call it in the run's own process, where it stays for good."""
        sys.addaudithook(self._watch)
        for service in (s3, azure):  # their HTTP clients raise no audit event
            for name in ("put", "put_part", "finish_upload", "copy", "move", "delete"):
                setattr(service, name, functools.partial(self._request, getattr(service, name)))

    def _request(self, send, path, *more):
        self._watch("request", (path,))
        return send(path, *more)

    def _watch(self, event, arguments):
        if not (target := self._written_by(event, arguments)):
            return
        number, self._shared[0] = self.writes, self.writes + 1
        if number >= self._at and (self._lasting or not self.struck) and self._when():
            self._shared[2] = True
            self._action()
        if "journal.json" in target and not self.writes_before_commit:
            self._shared[1] = self.writes

    def _written_by(self, event, arguments):
        if event == "request":
            return arguments[0]
        if event == "http.client.send":
            return None if (sent := repr(arguments[1])).startswith("b'GET ") else sent
        if event in ("os.rename", "os.link", "os.remove") or (event == "open" and arguments[2] & _WRITING):
            return repr(arguments[:2]) if str(arguments[0]).startswith(self._output) else None
        return None
