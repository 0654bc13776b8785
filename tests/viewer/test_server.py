"""The command, and whom its server answers."""

import os
import re
import signal

import psutil
import pytest

from beam_pipelines import classification
from shardsmith.errors import ShardsmithError
from tests import support
from tests.docs import inputs, manual, running
from tests.driver import edit
from tests.support import cli, put
from tests.viewer.client import Client, started


@pytest.fixture
def dataset(images, out):
    classification.run(images, out, num_shards=2)
    return out


def test_the_command_listens_on_loopback_changes_nothing_and_ends_with_the_edit(dataset):
    def files():
        return {path: path.stat().st_mtime_ns for path in [dataset, *dataset.rglob("*")]}

    before = files()
    with started(*support.command("view", dataset)) as (process, url):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{22}/", url)
        assert [each.laddr.ip for each in psutil.Process(process.pid).net_connections()] == ["127.0.0.1"]
        command = Client(url).mark("ant0.jpg", None)["command"]
        process.send_signal(signal.SIGINT)
        printed, logged = process.communicate()
    assert (process.returncode, printed) == (0, command + "\n")
    assert url.split("/")[3] not in logged and "Traceback" not in logged
    assert files() == before


def test_it_needs_the_token_and_its_own_host(dataset, view):
    client, other = view(dataset), view(dataset)
    path, port = client.address.path, client.address.port
    for call, body in (("", None), ("page.js", None), ("dataset", "{}")):
        for wrong in ("/", "//", path[:-2] + "/", other.address.path, "/%C3%A9/"):
            assert client.request(wrong + call, body)[0] == 403
        for host in ("example.test", f"example.test:{port}", f"localhost.example.test:{port}", "127.0.0.1.test", ""):
            assert client.request(path + call, body, Host=host)[0] == 403
        for host in (f"127.0.0.1:{port}", "localhost:9000"):
            assert client.request(path + call, body, Host=host)[0] == 200


def test_it_serves_no_file_by_its_name(dataset, view):
    client = view(dataset)
    shard = next(dataset.glob("*.tfrecord"))
    for name in (shard.name, str(shard), "_meta/manifest.json", "server.py", "../viewer/page.js", "%2e%2e/page.js"):
        assert client.request(client.address.path + name)[0] == 404
        assert client.request(client.address.path + name, "{}")[0] == 404


def test_the_page_may_load_nothing_but_its_own_files(dataset, view):
    client = view(dataset)
    _, page, headers = client.request(client.address.path)
    policy = dict(rule.split(" ", 1) for rule in headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "data:", "'script'"} and policy["img-src"] == "data:"
    assert headers["Referrer-Policy"] == "no-referrer" and b"//" not in page


@pytest.mark.parametrize("body", ["", "[]", '{"rows": ["a"]}', '{"rows": 1}', "[" * 50_000, b"\xff"], ids=range(6))
def test_a_malformed_request_is_refused(dataset, view, body):
    client = view(dataset)
    assert client.request(client.address.path + "cards", body)[0] == 400


@pytest.mark.parametrize("row", [-1, 24, 1 << 70])
def test_a_row_that_is_not_there_is_refused(dataset, view, row):
    assert view(dataset).ask("cards", 422, rows=[row]) == {"error": "There is no such record."}


def test_a_page_that_a_commit_has_overtaken_marks_nothing(dataset, view, tmp_path):
    client = view(dataset)
    cards = client.by_name()
    edit(dataset, put(tmp_path / "gone.txt", os.fsencode(client.cards([0])[0]["path"])))
    assert client.cards([1])[0] in cards.values()  # it still reads the version that it shows
    client.ask("mark", 409, rows=[1], labels=None)
    assert [client.open()[key] for key in ("version", "records", "marks")] == [2, 23, []]


def test_a_port_in_use_and_a_folder_without_a_dataset_get_one_line(dataset, view):
    port = view(dataset).address.port
    with pytest.raises(ShardsmithError, match=f"Cannot listen on port {port} .* Give another --port"):
        view(dataset, port=port)
    assert "not a finished Shardsmith dataset" in cli("view", dataset / "_meta", status=1).stderr


@pytest.mark.slow
def test_it_prints_what_the_guide_shows(tmp_path):
    (block,) = manual.code_blocks("docs/guide/viewing.md")
    ((command, *shown),) = manual.exchanges(block)
    inputs.demo_records(tmp_path / "records")
    with started(*support.command(*command.split()[1:-1], tmp_path / command.split()[-1])) as (process, url):
        assert running.difference(shown, [process.stderr.readline().rstrip(), url]) is None
