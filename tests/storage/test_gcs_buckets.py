"""Buckets that are public, retain objects, bill the requester or grant only some permissions."""

import pytest
import requests

import shardsmith
from beam_pipelines import classification
from shardsmith import ShardsmithError, storage
from shardsmith.common.threads import run_all
from shardsmith.dataset import manifest
from shardsmith.errors import AccessDeniedError, NotFoundError, StorageError
from shardsmith.storage import gcs_client
from tests import support


@pytest.fixture
def images(tmp_path):
    return support.make_classes(tmp_path / "images", each=1)


def names(bucket):
    return [file.path.removeprefix(f"{bucket}/") for file in storage.walk(bucket)]


def upload_as_others_do(path, data):
    gcs_client.blob_at(path).upload_from_string(data)


def add_an_image(images):
    support.put(images / "cat" / "new.jpg", support.encoded(support.picture(99)))


@pytest.mark.slow
def test_a_dataset_in_a_public_bucket_can_be_changed(images, out, bucket, proxy):
    classification.run(images, out)
    for file in storage.walk(str(out)):  # a copy, which may be cached
        upload_as_others_do(f"{bucket}/out{file.path.removeprefix(str(out))}", storage.read(file))
    proxy.public = True
    add_an_image(images)
    assert classification.run(images, f"{bucket}/out").counts.written == 4
    assert shardsmith.verify(f"{bucket}/out").ok


def test_other_readers_of_a_public_bucket_get_what_we_wrote_last(bucket, proxy):
    proxy.public = True
    for data in (b"old", b"new"):
        storage.write_bytes(f"{bucket}/staged", data)
        storage.move(f"{bucket}/staged", f"{bucket}/shard")
        assert gcs_client.blob_at(f"{bucket}/shard").download_as_bytes() == data


def test_a_file_that_is_replaced_while_it_is_read_gives_its_new_bytes(bucket, proxy):
    storage.write_bytes(f"{bucket}/a", b"old")
    replacements = [b"newer"]
    proxy.fault = lambda _, path: (
        storage.write_bytes(f"{bucket}/a", replacements.pop()) if "alt=media" in path and replacements else None
    )
    assert storage.read_bytes(f"{bucket}/a") == b"newer"


def test_a_commit_leaves_no_deleted_shard_to_be_billed_and_a_page_that_browsers_show(images, bucket, proxy):
    classification.run(images, f"{bucket}/out")
    assert [name for name in proxy.soft_deleted if "/staging/" in name and not name.endswith(".done")] == []

    listing = requests.get(f"{proxy.address}/storage/v1/b/{bucket[5:]}/o", timeout=60).json()
    types = {item["name"].rpartition("/")[2]: item["contentType"] for item in listing["items"]}
    assert types["report.html"].startswith("text/html")
    assert types["manifest.json"] == "application/json"
    assert {types[name] for name in support.shard_bytes(f"{bucket}/out")} == {"application/octet-stream"}


def test_a_move_whose_reply_is_lost_is_not_made_twice(bucket, proxy):
    source, target = f"{bucket}/staging/a #1", f"{bucket}/final/é?"
    storage.write_bytes(source, b"ours")
    tries = []

    def fault(_, path):
        if "/moveTo/" in path:
            tries.append(path)
            if len(tries) == 1:
                return "lost_reply"
            assert storage.read_bytes(target) == b"ours"
            storage.write_bytes(target, b"a later commit's")
        return None

    proxy.fault = fault
    storage.move(source, target)
    assert (len(tries), storage.stat(source), storage.read_bytes(target)) == (2, None, b"a later commit's")


def test_an_emulator_that_cannot_move_copies(bucket):
    storage.write_bytes(f"{bucket}/a", b"a")
    for _ in range(2):
        storage.move(f"{bucket}/a", f"{bucket}/b")
    assert (names(bucket), storage.read_bytes(f"{bucket}/b")) == (["b"], b"a")


@pytest.mark.slow
def test_an_append_finds_a_damaged_shard_whatever_its_generation(images, bucket, proxy):
    proxy.falling_generations = True
    classification.run(images, dataset := f"{bucket}/out", num_shards=2)
    damaged, sound = (storage.stat(f"{dataset}/{name}") for name in support.shard_bytes(dataset))
    storage.write_bytes(damaged.path, bytes(damaged.size))
    damaged, mark = storage.stat(damaged.path), storage.stat(f"{dataset}/{manifest.MANIFEST}")
    assert damaged.version < mark.version < sound.version

    add_an_image(images)
    with pytest.raises(ShardsmithError, match=f"{damaged.name}.* damaged"):
        classification.run(images, dataset, num_shards=2, append=True)
    assert storage.written_after(mark, [damaged, sound]) == [damaged]


@pytest.mark.parametrize(("retention", "words"), [("policy", "a retention policy"), ("hold", "a default hold")])
def test_a_bucket_that_retains_is_refused_before_anything_is_written(retention, words, images, bucket, proxy):
    proxy.retention = retention
    with pytest.raises(StorageError, match=f"the bucket has {words}. .* Convert into another bucket") as refusal:
        classification.run(images, f"{bucket}/out")
    assert not isinstance(refusal.value, AccessDeniedError)
    assert names(bucket) == []


@pytest.mark.parametrize("retention", ["policy", "hold"])
def test_a_bucket_that_hides_its_retention_keeps_one_empty_object(retention, bucket, proxy):
    proxy.retention, proxy.denied = retention, {"bucket"}
    for _ in range(2):
        with pytest.raises(StorageError, match=r"\.shardsmith-probe.* Convert into another bucket") as refusal:
            storage.check_output(f"{bucket}/out")
        assert not isinstance(refusal.value, AccessDeniedError)
    assert [file.size for file in storage.walk(bucket)] == [0]


@pytest.mark.parametrize("permission", ["get", "list", "create", "delete"])
def test_a_missing_permission_is_named_and_leaves_nothing(permission, bucket, proxy):
    proxy.denied = {"bucket", permission}
    with pytest.raises(AccessDeniedError, match=rf"storage\.objects\.{permission} .* this account's roles"):
        storage.check_output(f"{bucket}/out")
    proxy.denied = set()
    assert names(bucket) == []


@pytest.mark.parametrize("left", [".shardsmith-probe", ".shardsmith-probe-moved"])
def test_checks_at_once_all_pass_and_clear_what_a_killed_one_left(left, bucket, proxy):
    proxy.denied = {"bucket"}
    storage.write_bytes(f"{bucket}/out/{left}", b"")
    run_all(storage.check_output, [f"{bucket}/out"] * 4, 4)
    assert names(bucket) == []


def test_an_output_that_cannot_be_is_no_matter_of_accounts(bucket, tmp_path):
    with pytest.raises(NotFoundError, match="gs://nowhere/out: no such bucket"):
        storage.check_output("gs://nowhere/out")
    storage.check_output(f"{tmp_path}/new/out")
    assert not list(tmp_path.iterdir())
    with pytest.raises(StorageError, match="is a file, not a folder"):
        storage.check_output(f"{support.put(tmp_path / 'file', b'')}/out")


def test_requester_pays_names_the_variable_to_set(out, bucket, proxy):
    proxy.requester_pays = True
    with pytest.raises(StorageError, match=r"no user project provided\. Set GOOGLE_CLOUD_QUOTA_PROJECT to"):
        classification.run(f"{bucket}/in", out)


@pytest.mark.slow
def test_the_billing_project_reaches_worker_processes_and_readers(images, bucket, proxy, monkeypatch):
    source, dataset = support.upload(images, f"{bucket}/in"), f"{bucket}/out"
    proxy.requester_pays = True
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "payer")
    support.cli("classification", "--input", source, "--output", dataset, "--num_shards=2", "--direct_num_workers=2")
    storage.write_bytes(f"{bucket}/large", bytes((8 << 20) + 1))

    assert shardsmith.verify(dataset).ok
    for reader in (shardsmith.open, shardsmith.stream, shardsmith.load):
        assert len(list(reader(dataset))) == 3


def test_tensorflow_is_given_no_path_that_needs_a_payer(monkeypatch):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.delenv("GOOGLE_CLOUD_QUOTA_PROJECT", raising=False)
    assert not storage.needs_our_client("gs://bucket/out")
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "payer")
    assert storage.needs_our_client("gs://bucket/out")
    assert not storage.needs_our_client("/out")
