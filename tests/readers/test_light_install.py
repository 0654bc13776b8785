"""`shardsmith-reader`, installed away from the checkout with nothing but what it declares."""

import shutil
import subprocess
import tomllib

import pytest

from beam_pipelines import classification
from tests import environments, support
from tests.environments import run
from tests.viewer.client import Client, started

FULL, LIGHT = (tomllib.loads((support.ROOT / at / "pyproject.toml").read_text()) for at in ("", "reader"))
NEEDS = LIGHT["project"]["dependencies"]
READ_EVERYTHING = """
import sys, shardsmith
for dataset in sys.argv[1:]:
    assert shardsmith.verify(dataset).ok
    assert shardsmith.collate(list(shardsmith.stream(dataset, image_size=9)))["image"].shape == (7, 9, 9, 3)
    assert "gzip" in dataset or len([sample["image"] for sample in shardsmith.open(dataset)]) == 7
"""
VARIANTS = {
    "plain": {},
    "gzip": {"compression": "gzip"},
    "array_record": {"shard_format": "array_record"},
    "webdataset": {"shard_format": "webdataset"},
}


def test_it_needs_a_part_of_what_shardsmith_needs():
    assert set(NEEDS) < set(FULL["project"]["dependencies"])
    assert LIGHT["project"]["requires-python"] == FULL["project"]["requires-python"]


@pytest.mark.slow
def test_its_dependencies_leave_it_under_250_mb():
    files = [file.locate() for each in environments.distributions(NEEDS).values() for file in each.files]
    assert 50e6 < sum(path.stat().st_size for path in files if path.exists()) < 220e6


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The `bin` folder of its environment."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        source = environments.build_wheel(folder / "made", "reader")
    else:
        source = environments.commit_source(folder / "made") + "#subdirectory=reader"
    python = environments.create(folder / "venv", NEEDS + LIGHT["build-system"]["requires"])
    environments.install(python, source)
    return python.parent


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    source = support.make_classes(folder / "in", each=2)
    support.put(source / "ant" / "other.png", support.encoded(support.picture(9), "PNG"))
    for name, flags in VARIANTS.items():
        classification.run(source, folder / name, **flags)
    return folder


@pytest.fixture(autouse=True)
def away_from_the_checkout(monkeypatch, tmp_path):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_it_reads_every_container_locally_and_on_gcs(installed, datasets, bucket):
    folders = [datasets / name for name in VARIANTS]
    folders += [support.upload(folder, f"{bucket}/{folder.name}") for folder in folders]
    run(installed / "python", "-c", READ_EVERYTHING, *folders)
    run(installed / "shardsmith", "verify", datasets / "plain")
    if shutil.which("cc"):
        run(installed / "python", "-c", "import shardsmith.images.jpeg_kernel._native")


@pytest.mark.slow
@pytest.mark.parametrize(("extra", "scheme"), [("s3", "s3"), ("azure", "az")])
def test_each_extra_reads_its_store(extra, scheme, installed, datasets, open_bucket, tmp_path):
    dataset = support.upload(datasets / "plain", f"{open_bucket(scheme)[0]}/plain")
    variables = environments.with_extra(tmp_path / "extra", LIGHT["project"]["optional-dependencies"][extra])
    run(installed / "python", "-c", READ_EVERYTHING, dataset, env=variables)


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", ["classification in new", "convert in new", "demo new", "report plain", "verify plain --decode"]
)
def test_anything_else_says_what_to_install(installed, datasets, words):
    done = subprocess.run([installed / "shardsmith", *words.split()], cwd=datasets, capture_output=True, text=True)
    assert done.returncode == 1
    assert "and then install shardsmith" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_it_serves_the_viewer(installed, datasets, name):
    with started(installed / "shardsmith", "view", datasets / name, "--marks=marks") as (_, url):
        client = Client(url)
        assert [client.request(client.address.path + file)[0] for file in ("", "page.js", "page.css")] == [200] * 3
        assert [len(card["pictures"]) for card in client.cards() + client.cards(full=True)] == [1] * 14
        assert "relabel.json" in client.mark("other.png", ["bee"])["command"]


@pytest.mark.slow
def test_load_says_what_to_install(installed, datasets):
    code = "import shardsmith; shardsmith.load('plain')"
    done = subprocess.run([installed / "python", "-c", code], cwd=datasets, capture_output=True, text=True)
    assert "ShardsmithError: This needs the package 'tensorflow'" in done.stderr
