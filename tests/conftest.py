import json
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
import requests

from tests import support
from tests.gcs_proxy import GcsProxy

# Before any of Google's code is imported: no metadata server, no real credentials, no GPU.
_credentials = Path(tempfile.gettempdir(), f"shardsmith-test-credentials-{os.getuid()}.json")
_fake = dict.fromkeys(("client_id", "client_secret", "refresh_token", "token"), "fake")
if not _credentials.exists():
    _credentials.write_text(json.dumps({"type": "authorized_user", "expiry": "2099-01-01T00:00:00Z", **_fake}))
os.environ.update(
    NO_GCE_CHECK="true",
    GOOGLE_APPLICATION_CREDENTIALS=str(_credentials),
    GOOGLE_CLOUD_PROJECT="test",
    STORAGE_EMULATOR_HOST="http://127.0.0.1:1",  # so that gs:// fails on loopback in a test without `bucket`
    TF_CPP_MIN_LOG_LEVEL="3",
    CUDA_VISIBLE_DEVICES="",
)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SHARDSMITH_TEST_DATA"):
        pytest.skip("SHARDSMITH_TEST_DATA is not set")
    return Path(os.environ["SHARDSMITH_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def emulator():
    """The address of a GCS emulator."""
    port = support.free_port()
    command = ["-m", "gcp_storage_emulator", "start", "--host", "127.0.0.1", "--port", str(port), "--in-memory"]
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            support.wait_for(lambda: support.is_listening(port), "the emulator to start")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def bucket(emulator, monkeypatch):
    """The gs:// path of a new, empty bucket."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator)
    name = f"bucket-{uuid.uuid4().hex[:12]}"
    requests.post(f"{emulator}/storage/v1/b?project=test", json={"name": name}, timeout=60).raise_for_status()
    return f"gs://{name}"


@pytest.fixture
def proxy(bucket, emulator, monkeypatch):
    """Puts a GcsProxy between the product and `bucket`."""
    with GcsProxy(emulator) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.address)
        yield server


@pytest.fixture
def images(tmp_path):
    """Three class folders of eight JPEGs each."""
    return support.make_classes(tmp_path / "images")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
