"""Asks a viewer what its page would."""

import base64
import http.client
import io
import json
import os
import shlex
import subprocess
import urllib.parse
from contextlib import closing, contextmanager

import numpy as np
from PIL import Image

from beam_pipelines.command.tools import edit
from shardsmith.readers.comparing import compare
from tests import driver


class Client:
    def __init__(self, url):
        self.url, self.address = url, urllib.parse.urlsplit(url)
        self.state = ""
        self.open()

    def request(self, path, body=None, **headers):
        with closing(http.client.HTTPConnection(self.address.netloc)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read(), response.headers

    def ask(self, call, status=200, **question):
        got, body, _ = self.request(self.address.path + call, json.dumps({"state": self.state} | question))
        assert got == status, body
        return json.loads(body)

    def open(self):
        self.dataset = self.ask("dataset")
        self.state = self.dataset["state"]
        return self.dataset

    def rows(self, **filters):
        while (answer := self.ask("rows", **filters))["searched"] < 1:
            pass
        return answer["rows"]

    def cards(self, rows=None, **look):
        rows = self.rows() if rows is None else rows
        cards = {card["row"]: card for card in self.ask("cards", rows=rows, findings=True, **look)["cards"]}
        return [cards[row] for row in rows]

    def by_name(self, **look):
        return {os.path.basename(card["path"]): card for card in self.cards(**look)}

    def names(self, **filters):
        return sorted(os.path.basename(card["path"]) for card in self.cards(self.rows(**filters)))

    def mark(self, name, labels, status=200):
        return self.ask("mark", status, rows=[self.by_name()[name]["row"]], labels=labels)


@contextmanager
def started(*command, **options):
    """Runs `shardsmith view` as a process, and gives that and the URL which it prints."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes, **options) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield process, url
        finally:
            process.terminate()


def opened(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture["uri"].partition(",")[2])))


def pixels_of(picture):
    return np.asarray(opened(picture).convert("RGB"), int)


def carry_out(command):
    """Does what the command says, without a pipeline."""
    program, tool, *words = shlex.split(command)
    assert (program, tool) == ("shardsmith", "edit")
    job, _ = edit.parse(words)
    return driver.edit(job.output, job.remove, job.relabel)


def changes(dataset):
    """Says, by kind, which files differ between versions 1 and 2, and what labels they last had."""
    found = compare(f"{dataset}@1", f"{dataset}@2").changes
    return {
        kind: {os.path.basename(change.latest.path): change.latest.labels for change in own}
        for kind, own in found.items()
        if own
    }
