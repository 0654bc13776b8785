"""Uploads and downloads, on the links and with the replies that Google documents."""

import datetime
import gzip
import io
import itertools
import json
import random
import socket
import tarfile

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from beam_pipelines import classification, detection
from shardsmith import UsageError, storage
from shardsmith.errors import StorageError
from shardsmith.storage import gcs_client, gcs_uploads
from tests import support

KIB = 1 << 10


def noise(size):
    return random.Random(0).randbytes(size)


def upload_compressed(path, stored):
    """Does what `gcloud storage cp -Z` does, given the compressed bytes."""
    blob = gcs_client.blob_at(path)
    blob.content_encoding = "gzip"
    blob.upload_from_string(stored, "application/octet-stream")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(gcs_uploads, "CHUNK_BYTES", 512 * KIB)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_an_upload_may_outlast_the_time_out_while_bytes_flow(is_chunked, bucket, proxy, monkeypatch):
    monkeypatch.setenv("SHARDSMITH_GCS_TIMEOUT", "1")
    monkeypatch.setattr(gcs_uploads, "CHUNK_BYTES", 1536 * KIB)
    proxy.thin_uplink(900 * KIB)
    data = bytes(1536 * KIB + is_chunked)  # the emulator is slow to parse noise
    storage.write_bytes(f"{bucket}/a", data)
    assert storage.read_bytes(f"{bucket}/a") == data
    assert len(proxy.sessions) >= is_chunked


def test_an_upload_goes_on_from_what_was_confirmed(bucket, proxy, small_chunks, monkeypatch):
    monkeypatch.setenv("SHARDSMITH_GCS_ATTEMPTS", "1")  # progress is no failure
    proxy.bytes_kept_of_a_chunk = 256 * KIB
    data = noise(1500 * KIB)
    with storage.create(f"{bucket}/a") as file:
        for start in range(0, len(data), 300_000):
            file.write(data[start : start + 300_000])
    assert storage.read_bytes(f"{bucket}/a") == data


@pytest.mark.parametrize("fault", ["503", "reset", "lost_reply"])
def test_an_upload_survives_a_fault_at_each_of_its_requests(fault, bucket, proxy, small_chunks):
    data = noise(600 * KIB)
    for spoiled in range(3):  # the opening, a chunk and the last chunk
        numbers = itertools.count()
        proxy.fault = lambda *_, spoiled=spoiled, numbers=numbers: fault if next(numbers) == spoiled else None
        assert storage.create_if_absent(f"{bucket}/{spoiled}", data)
        assert storage.read_bytes(f"{bucket}/{spoiled}") == data
    assert not storage.create_if_absent(f"{bucket}/0", data[::-1])


def test_an_upload_that_gets_nowhere_is_given_up_and_cancelled(bucket, proxy, small_chunks, monkeypatch):
    monkeypatch.setenv("SHARDSMITH_GCS_ATTEMPTS", "2")
    proxy.bytes_kept_of_a_chunk = 0
    with pytest.raises(StorageError, match=r"kept none of the bytes .* Run again"):
        storage.write_bytes(f"{bucket}/a", noise(600 * KIB))
    assert [method for method, _ in proxy.requests] == ["POST", "PUT", "PUT", "DELETE"]
    assert storage.stat(f"{bucket}/a") is None


def test_a_chunk_that_is_damaged_on_its_way_makes_no_object(bucket, proxy, small_chunks, monkeypatch):
    forward = proxy.forward

    def damaging(method, path, body=b"", headers=None):
        return forward(method, path, body[::-1] if method == "PUT" else body, headers)

    monkeypatch.setattr(proxy, "forward", damaging)
    with pytest.raises(StorageError, match="CRC32C"):
        storage.write_bytes(f"{bucket}/a", noise(600 * KIB))
    assert storage.stat(f"{bucket}/a") is None


def test_a_compressed_object_reads_as_its_content(bucket, proxy):
    data = noise(20 * KIB).hex().encode()
    upload_compressed(path := f"{bucket}/a.json", gzip.compress(data))
    listed = storage.stat(path)
    assert storage.read(listed) == storage.read_bytes(path) == data
    with storage.open_read(path) as stream:
        stream.seek(30 * KIB)
        assert stream.read() == data[30 * KIB :]
    with storage.open_listed(listed, 4 * KIB) as stream:
        assert stream.read(5) + stream.read() == data


@pytest.mark.parametrize("stored", [b"plain text", gzip.compress(noise(KIB))[:-100]])
def test_an_object_that_is_wrongly_marked_as_compressed_is_named(stored, bucket, proxy):
    upload_compressed(path := f"{bucket}/a", stored)
    for read in (storage.read_bytes, lambda path: storage.open_read(path).read(2 * KIB)):
        with pytest.raises(StorageError, match=f"{path}: it is marked Content-Encoding: gzip, but"):
            read(path)


def test_coco_that_was_uploaded_compressed_converts(tmp_path, bucket, proxy):
    image = support.encoded(support.picture())
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 64, "height": 48}],
        "info": {"description": noise(1200 * KIB).hex()},  # longer than a buffer, even when compressed
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 2, 30, 20]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    for name, data in {"a.jpg": image, "annotations.json": json.dumps(document).encode()}.items():
        support.put(tmp_path / "in" / name, data)
        upload_compressed(f"{bucket}/in/{name}", gzip.compress(data, 1))
    assert detection.run(f"{bucket}/in", tmp_path / "remote").counts.written == 1
    detection.run(tmp_path / "in", tmp_path / "local")
    assert support.shard_bytes(tmp_path / "remote") == support.shard_bytes(tmp_path / "local")


def test_a_tar_that_was_uploaded_compressed_is_refused_with_the_fix(images, out, bucket, proxy):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.add(images, "")
    upload_compressed(f"{bucket}/in.tar", gzip.compress(packed.getvalue()))
    with pytest.raises(StorageError, match=r"in\.tar in parts, .* without gcloud's -z or -Z"):
        classification.run(f"{bucket}/in.tar", out)


def test_a_failure_gives_googles_reason_however_long_the_names(bucket, proxy):
    source, target = (f"{bucket}/{letter * 200}" for letter in "st")
    storage.write_bytes(source, b"a")
    listed = storage.stat(source)
    proxy.denied = {"get", "create"}
    for action in (
        lambda: storage.move(source, target),
        lambda: storage.read(listed),
        lambda: storage.stat(source),
        lambda: storage.write_bytes(target, b""),
    ):
        with pytest.raises(StorageError, match=r"[st]: 403 someone@example.com does not have storage\.objects\."):
            action()


def test_a_broken_connection_gives_its_cause_and_not_the_url(monkeypatch):
    monkeypatch.setenv("SHARDSMITH_GCS_ATTEMPTS", "1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(StorageError, match="Connection refused") as failure:
            storage.stat(f"gs://bucket/{'n' * 300}")
    assert "/storage/v1/" not in str(failure.value)


@pytest.mark.parametrize("text", ["soon", "0", "nan"])
def test_a_setting_that_is_no_positive_number_is_named(text, bucket, monkeypatch):
    monkeypatch.setenv("SHARDSMITH_GCS_TIMEOUT", text)
    with pytest.raises(UsageError, match=f"SHARDSMITH_GCS_TIMEOUT is '{text}'"):
        storage.stat(f"{bucket}/a")


def write_certificate(folder):
    """Gives the path of the file by which google-auth finds a new, self-signed client certificate."""
    key, name, start = ec.generate_private_key(ec.SECP256R1()), x509.Name([]), datetime.datetime(2020, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, start.replace(year=2099))
    pem = serialization.Encoding.PEM
    contents = {
        "cert_path": builder.sign(key, hashes.SHA256()).public_bytes(pem),
        "key_path": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }
    paths = {field: str(support.put(folder / field, data)) for field, data in contents.items()}
    return support.put(folder / "config.json", json.dumps({"cert_configs": {"workload": paths}}).encode())


def test_a_client_certificate_is_kept(tmp_path, proxy, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_USE_CLIENT_CERTIFICATE", "true")
    monkeypatch.setenv("GOOGLE_API_CERTIFICATE_CONFIG", str(write_certificate(tmp_path)))
    session = gcs_client._client_for.__wrapped__(0, proxy.address)._http  # sends nothing
    adapter = session.adapters["https://"]
    assert session.is_mtls
    assert type(adapter) is not requests.adapters.HTTPAdapter
    assert adapter.poolmanager.connection_pool_kw["ssl_context"]
    assert adapter.poolmanager.connection_pool_kw["maxsize"] == 64
