import shutil
from contextlib import ExitStack

import pytest

from shardsmith.viewer.server import Viewer
from tests.viewer.client import Client


@pytest.fixture(autouse=True)
def state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def view():
    """Starts a viewer in this process, and gives its Client."""

    def start(dataset, **options):
        viewer = stack.enter_context(Viewer(str(dataset), **options))
        stack.enter_context(viewer.serving())
        return Client(viewer.url)

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a URL. The test fails if the page raises, breaks its content policy or asks another address."""
    faults, pages = [], []

    def open_page(url, width=1280, height=800, **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": height}, **options))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(url.partition("#")[0]) or faults.append(sent.url))
        page.goto(url)
        page.wait_for_selector("#item0 canvas")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults
