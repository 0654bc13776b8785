"""Every job on Prism, Beam's portable runner, which shares no code with the local engine or our process pool."""

import os
import shutil

import psutil
import pytest

import shardsmith
from tests import every_job, support
from tests.audit import support as auditing

pytestmark = pytest.mark.slow


@pytest.fixture
def on_prism(tmp_path):
    """Gives the flags. The link makes this test's servers the only ones with that path."""
    if not os.environ.get("SHARDSMITH_PRISM"):
        pytest.skip("SHARDSMITH_PRISM is not set; `make test-all` builds Prism if Go is installed")
    (link := tmp_path / "prism").symlink_to(os.environ["SHARDSMITH_PRISM"])
    yield ["--runner=PrismRunner", f"--prism_location={link}"]
    left = [each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [""])[0] == str(link)]
    for server in left:
        server.kill()
    assert not left, "the command left its Prism server running"


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_same(out, local):
    assert support.shard_bytes(out) == support.shard_bytes(local) != {}
    assert shardsmith.read_manifest(out) == shardsmith.read_manifest(local)
    assert shardsmith.verify(out).ok


@pytest.mark.parametrize("job", every_job.JOBS)
def test_every_job_writes_the_local_bytes(job, on_prism, tmp_path, out):
    words = every_job.make_input(job, tmp_path / "in", 16)
    support.cli(*words(tmp_path / "in", tmp_path / "local"))
    assert "listed = " in support.cli(*words(tmp_path / "in", out), *on_prism).stderr
    check_same(out, tmp_path / "local")


@pytest.mark.parametrize("to", ["folders", "parquet"])
def test_an_export_writes_the_local_files(to, on_prism, images, tmp_path, out):
    support.cli("classification", images, out, "--num_shards=3")
    support.cli("export", out, tmp_path / "local", f"--to={to}")
    support.cli("export", out, tmp_path / "prism_export", f"--to={to}", *on_prism)
    assert files_of(tmp_path / "prism_export") == files_of(tmp_path / "local") != {}


def test_an_edit_that_purges_writes_the_local_bytes(on_prism, images, tmp_path, out):
    first, *_, last = sorted(images.rglob("*.jpg"))
    removals = support.put(tmp_path / "remove.txt", str(first).encode())
    relabels = support.put(tmp_path / "relabel.csv", f"path,label\n{last},{first.parent.name}".encode())
    for dataset, flags in ((tmp_path / "local", []), (out, on_prism)):
        support.cli("classification", images, dataset, "--num_shards=3")
        done = support.cli("edit", dataset, f"--remove={removals}", f"--relabel={relabels}", "--purge", *flags)
        assert "1 record removed and 1 relabelled" in done.stderr
    check_same(out, tmp_path / "local")


def test_a_run_may_outlast_the_job_servers_timeout(on_prism, tmp_path, out):
    steps = support.put(tmp_path / "steps.py", b"import time\ndef slow(sample): return time.sleep(2) or sample")
    words = ["classification", support.make_classes(tmp_path / "in", ["ant", "bee"], 1), out, f"--map={steps}:slow"]
    assert "2 written" in support.cli(*words, *on_prism, "--job_server_timeout=1").stderr


def test_an_error_is_not_buried_in_prisms_log(on_prism, images, out):
    support.put(images / "ant/empty.jpg", b"")
    for input, message in (images / "none", "does not exist"), (images, "--max_rejected allows 0"):
        lines = support.cli("classification", input, out, "--max_rejected=0", *on_prism, status=1).stderr.splitlines()
        assert message in lines[-1]
        assert len(lines) < 15, "\n".join(lines)


def test_an_append_with_a_function_and_a_moved_image(on_prism, images, tmp_path, out):
    steps = support.put(tmp_path / "steps.py", b"def mine(sample): return sample | {'mean': sample['image'].mean()}")
    for _ in range(2):
        words = ["classification", "--input", images, "--map", f"{steps}:mine", "--append", "--output"]
        support.cli(*words, tmp_path / "local")
        support.cli(*words, out, *on_prism)
        check_same(out, tmp_path / "local")
        next((images / "ant").iterdir()).rename(images / "bee/moved.jpg")
        support.put(images / "cat/new.jpg", support.encoded(support.picture(99)))
    assert [shard.records for shard in shardsmith.read_manifest(out).parts["train"].shards] == [24, 1]


def test_an_audit_writes_the_local_bytes(on_prism, tmp_path, out):
    auditing.make_patterns(tmp_path / "in", wrong={"dots0.jpg": "stripes"})
    support.cli("classification", tmp_path / "in", out, "--num_shards=3")
    local = shutil.copytree(out, tmp_path / "local")
    auditing.run_audit(local)
    assert "1 wrong label" in auditing.run_audit(out, *on_prism).stderr
    assert auditing.files_of_audit(out) == auditing.files_of_audit(local)
