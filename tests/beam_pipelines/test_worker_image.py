"""The launcher against a worker image of other versions. The registry is a web server on loopback."""

import json
import sys

import apache_beam as beam
import pytest

from beam_pipelines import classification, launch
from beam_pipelines.runners import worker_image
from shardsmith import UsageError, storage
from tests.fake_dataflow import FakeDataflow
from tests.web_server import Reply, WebServer

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
SAME = f"apache/beam_python{PYTHON}_sdk:{beam.__version__}"
OLDER = f"apache/beam_python{PYTHON}_sdk:2.60.0"


@pytest.fixture
def registry():
    with WebServer() as server:
        yield server


def push(registry, labels, reference=":1", has_platforms=False):
    """Gives the name of an image with these labels."""
    manifest = {"config": {"digest": "sha256:c0"}}
    attestation = {"digest": "sha256:a0", "platform": {"os": "unknown"}}
    index = {"manifests": [attestation, {"digest": "sha256:b0", "platform": {"os": "linux"}}]}
    documents = {
        f"manifests/{reference[1:] or 'latest'}": index if has_platforms else manifest,
        "manifests/sha256:b0": manifest,
        "blobs/sha256:c0": {"config": {"Labels": labels}},
    }
    registry.pages = {f"/v2/team/worker/{path}": Reply(body=json.dumps(it).encode()) for path, it in documents.items()}
    return f"127.0.0.1:{registry.server_port}/team/worker{reference}"


@pytest.mark.parametrize("reference", [":1", "", "@sha256:d0"])
@pytest.mark.parametrize("has_platforms", [False, True])
def test_our_image_is_known_by_its_label(registry, reference, has_platforms):
    worker_image.check(push(registry, {worker_image.LABEL: SAME}, reference, has_platforms))
    with pytest.raises(UsageError, match=r"pip install apache-beam==2\.60\.0"):
        worker_image.check(push(registry, {worker_image.LABEL: OLDER}, reference, has_platforms))


@pytest.mark.parametrize("image", [OLDER, f"apache/beam_python3.9_sdk:{beam.__version__}", f"example.invalid/{OLDER}"])
def test_beams_own_images_are_known_by_name(image):
    worker_image.check(SAME)
    with pytest.raises(UsageError, match="would refuse the job"):
        worker_image.check(image)


@pytest.mark.parametrize("reply", [None, Reply(403), Reply(body=b"<html>"), Reply(body=b"{}")])
def test_an_image_that_does_not_tell_passes(registry, reply):
    image = push(registry, None)
    if reply:
        registry.pages["/v2/team/worker/manifests/1"] = reply
    worker_image.check(image)
    assert registry.asked["/v2/team/worker/manifests/1"] == 1


@pytest.mark.parametrize("host", ["example.invalid", "gcr.io.example.invalid", "us-docker.pkg.dev@example.invalid"])
def test_no_other_registry_is_asked(host, monkeypatch):
    monkeypatch.setattr(worker_image, "_signed_session", lambda: pytest.fail("it fetched a token"))
    monkeypatch.setattr(worker_image, "_config", lambda *_: pytest.fail("it asked"))
    assert worker_image._labels(f"{host}/team/worker:1") == {}


def test_nothing_is_submitted(registry, bucket):
    storage.write_bytes(f"{bucket}/in/notes.txt", b"")
    image = push(registry, {worker_image.LABEL: OLDER})
    job = classification.Classification(input=f"{bucket}/in", output=f"{bucket}/out")
    with FakeDataflow() as service, pytest.raises(UsageError, match=r"Beam 2\.60\.0"):
        launch.run_job(job, [*service.flags(bucket), f"--sdk_container_image={image}"])
    assert not service.submissions
