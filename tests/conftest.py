import functools
import gc
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests import gcs_proxy, object_servers, support

gcs_proxy.keep_google_clients_on_loopback()
object_servers.keep_clients_on_loopback()

_OF_LOGIC = (
    "audit",
    "dataset",
    "defaults",
    "editing",
    "encoders",
    "engine",
    "export",
    "formats",
    "images",
    "jobs",
    "readers",
    "released",
    "report",
    "selection",
    "sources",
    "viewer",
)


def pytest_collection_finish():
    """Keeps the garbage collector from searching Beam's and TensorFlow's modules again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="module")
def engine(request):
    """Tests of logic run the engine's functions in this process. Commands that they start run Beam all the same."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in _OF_LOGIC and not request.node.get_closest_marker("beam"):
            from beam_pipelines import launch
            from tests import driver

            on_beam = launch._run_here
            patch.setattr(launch, "_run_here", lambda job, _: driver.run(launch.recipe_of(job)))
            yield on_beam
        else:
            yield None


@pytest.fixture(autouse=True)
def beam_for_slow_tests_of_the_engine(request, engine):
    with pytest.MonkeyPatch.context() as patch:
        if engine and request.path.parent.name == "engine" and request.node.get_closest_marker("slow"):
            patch.setattr("beam_pipelines.launch._run_here", engine)
        yield


def pytest_make_parametrize_id(val, argname):
    """Archives and gzip streams hold the time, and parallel test processes must agree on every test's name."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SHARDSMITH_TEST_DATA"):
        pytest.skip("SHARDSMITH_TEST_DATA is not set")
    return Path(os.environ["SHARDSMITH_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def emulator():
    """The address of a GCS emulator."""
    with gcs_proxy.emulator() as address:
        yield address


@pytest.fixture
def bucket(emulator, monkeypatch):
    """The gs:// path of a new, empty bucket."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", emulator)
    return gcs_proxy.new_bucket(emulator)


@pytest.fixture
def proxy(bucket, emulator, monkeypatch):
    """Puts a GcsProxy between the product and `bucket`."""
    with gcs_proxy.GcsProxy(emulator) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.address)
        yield server


@pytest.fixture(scope="session")
def object_server():
    """Gives the address of the server for "s3" or "az", and starts it on the first call."""
    with ExitStack() as stack:
        yield functools.cache(lambda scheme: stack.enter_context(object_servers.server(scheme)))


@pytest.fixture
def open_bucket(object_server, monkeypatch):
    """Gives the path of a new, empty bucket for "s3" or "az", and the ObjectProxy through which it is reached."""

    def open_one(scheme):
        if scheme == "az" and not object_servers.AZURITE:
            pytest.skip("SHARDSMITH_AZURITE is not set")
        proxy = stack.enter_context(object_servers.ObjectProxy(scheme, object_server(scheme)))
        for name, value in object_servers.settings(scheme, proxy.address).items():
            monkeypatch.setenv(name, value)
        return proxy.new_bucket(), proxy

    with ExitStack() as stack:
        yield open_one


@pytest.fixture
def images(tmp_path):
    """Three class folders of eight JPEGs each."""
    return support.make_classes(tmp_path / "images")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
