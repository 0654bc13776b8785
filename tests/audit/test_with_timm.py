"""The commands themselves, with a real pretrained model."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageFilter

import shardsmith
from beam_pipelines import classification
from tests import support
from tests.audit.support import (
    MODEL,
    PYTHON,
    environment,
    files_of_audit,
    make_patterns,
    pattern,
    run_audit,
    run_with_timm,
)
from tests.support import encoded, put, read_log

pytestmark = pytest.mark.slow

DIRECTLY = """
import sys, timm, torch
from PIL import Image
model = timm.create_model("hf-hub:" + sys.argv[1], pretrained=True, num_classes=0).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 1})
print(model(torch.stack([prepare(Image.open(path)) for path in sys.argv[2:]])).tolist())
"""


@pytest.fixture
def model_folder(tmp_path):
    environment()
    (snapshot,) = PYTHON.parents[1].glob("huggingface/hub/*resnet18*/snapshots/*")
    return shutil.copytree(snapshot, tmp_path / "model")


def test_each_flaw_is_found_with_the_same_bytes_on_one_core_and_from_a_folder(tmp_path, out, model_folder):
    images = make_patterns(tmp_path / "in", 14, {"dots0.jpg": "stripes", "rings1.jpg": "dots"})
    put(images / "rings/soft.jpg", encoded(Image.fromarray(pattern("rings", 99)).filter(ImageFilter.GaussianBlur(3))))
    put(images / "dots/noise.png", encoded(np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8), "PNG"))
    classification.run(images, out, num_shards=2)
    other = shutil.copytree(out, tmp_path / "other")

    run = run_audit(out, "--json")
    done, page = json.loads(run.stdout), (support.ROOT / "docs/guide/auditing.md").read_text()
    assert "\n".join(run.stderr.replace(str(out), "/home/you/records").splitlines()[-3:]) in page
    assert {
        line["path"].rpartition("/")[2]: (line["reason"], line["suggested"]) for line in read_log(out, "audit")
    } == {
        "dots0.jpg": ("wrong_label", "dots"),
        "rings1.jpg": ("wrong_label", "rings"),
        "soft.jpg": ("blurred", None),
        "noise.png": ("outlier", None),
    }
    assert (done["images"], done["embedded"]) == (44, 44)
    run_with_timm("audit", f"{other}@1", "--model", model_folder, "--size=128x128", before=["taskset", "-c", "0"])
    assert files_of_audit(other) == files_of_audit(out)


def test_a_killed_audit_leaves_the_dataset_sound_and_is_carried_on(tmp_path, out):
    classification.run(make_patterns(tmp_path / "in", 40, {"dots0.jpg": "stripes"}), out, num_shards=12)
    command = [PYTHON, "-m", "beam_pipelines", "audit", out, f"--model={MODEL}", "--size=128x128"]
    with subprocess.Popen(command, env=environment()) as process:
        support.wait_for(lambda: any(out.glob("_meta/vectors/*/*.npy")), "the first vectors")
        process.kill()
    assert shardsmith.verify(out).ok and not (out / "_meta/audit.jsonl").exists()
    done = json.loads(run_audit(out, "--json").stdout)
    assert 0 < done["embedded"] < done["images"] == 120 and done["findings"]["wrong_label"] == 1


def test_a_conversion_stores_the_vectors_that_timm_gives(tmp_path, out):
    paths = [put(tmp_path / f"in/{kind}/a.png", encoded(pattern(kind, 0, 224), "PNG")) for kind in ("dots", "rings")]
    run_with_timm("classification", tmp_path / "in", out, "--model", MODEL)
    direct = subprocess.check_output([PYTHON, "-c", DIRECTLY, MODEL, *paths], env=environment())
    stored = sorted(shardsmith.open(out), key=lambda sample: sample["label"])
    np.testing.assert_allclose([sample["image"] for sample in stored], json.loads(direct), atol=1e-3)


def test_a_model_that_cannot_be_had_gets_one_message(images, out):
    classification.run(images, out)
    (line,) = run_with_timm("audit", out, "--model=timm/none.such", status=1).stderr.splitlines()
    assert "timm/none.such is no path, and no timm model that Hugging Face serves" in line


def test_without_the_extra_one_message_says_what_to_install(images, out, tmp_path, monkeypatch):
    put(tmp_path / "hiding/timm.py", b"raise ModuleNotFoundError(name='timm')")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'hiding'}:{support.ROOT}")
    classification.run(images, out)
    for words in ["audit", out], ["classification", images, tmp_path / "vectors", "--model", MODEL]:
        assert "its extra `audit`" in support.cli(*words, status=1).stderr.splitlines()[-1]
