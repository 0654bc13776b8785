import json
import subprocess
import sys

import pytest

import shardsmith
from beam_pipelines.command.tools import demo
from examples import train_keras
from tests import support


def test_own_pipeline(tmp_path, out):
    support.make_classes(tmp_path / "in" / "train")
    support.make_classes(tmp_path / "in" / "val", each=1, first_seed=100)
    bad = support.put(tmp_path / "in" / "train" / "ant" / "bad.jpg", b"")

    subprocess.run([sys.executable, support.ROOT / "examples" / "own_pipeline.py", tmp_path / "in", out], check=True)

    examples = support.read_examples(out.glob("train-*.tfrecord"))
    labels = {example["image/filename"][0]: example["image/class/label"][0] for example in examples}
    assert len(examples) == len(labels) == 24
    assert (labels[b"ant0.jpg"], labels[b"cat7.jpg"]) == (0, 2)
    assert json.loads((out / "rejected.jsonl").read_text())["path"] == str(bad)


@pytest.mark.slow
def test_keras_learns_the_demo_dataset(tmp_path):
    assert demo.main([str(tmp_path)]) == 0
    assert train_keras.main(tmp_path / "dataset") > 0.7  # chance is a third


def test_a_new_job_is_one_short_module(tmp_path, out):
    for number, caption in enumerate([b"a cat\n", b"a dog", b" ", None]):
        support.put(tmp_path / "in" / "pets" / f"{number}.jpg", support.encoded(support.picture(number)))
        if caption:
            support.put(tmp_path / "in" / "pets" / f"{number}.txt", caption)
    script = support.ROOT / "examples" / "captions.py"

    flags = ["--input", tmp_path / "in", "--output", out, "--max_side=32", "--num_shards=2", "--direct_num_workers=2"]
    subprocess.run([sys.executable, script, *flags], check=True)

    loaded = {sample["caption"]: sample["image"].shape for sample in shardsmith.load(out).as_numpy_iterator()}
    assert loaded == {b"a cat": (24, 32, 3), b"a dog": (24, 32, 3)}
    assert [line["reason"] for line in support.read_log(out, "rejected")] == ["no_caption"] * 2


def test_a_new_source_meets_an_existing_encoder_and_its_steps(tmp_path, out):
    for number, name in enumerate(["great_dane_1.jpg", "pug_1.jpg", "pug_2.jpg", "pug_2.mat"]):
        support.put(tmp_path / "in" / name, support.encoded(support.picture(number)))
    script = support.ROOT / "examples" / "named_files.py"

    flags = ["--input", tmp_path / "in", "--output", out, "--max_side=32", "--split=test"]
    subprocess.run([sys.executable, script, *flags], check=True)

    loaded = sorted((each["class_name"], each["image"].shape) for each in shardsmith.open(out, "test"))
    assert loaded == [(name, (24, 32, 3)) for name in (b"great_dane", b"pug", b"pug")]
    assert shardsmith.read_manifest(out).parts["test"].counts.ignored == 1
