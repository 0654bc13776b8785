import json
import subprocess
import sys

from beam_pipelines.tools import demo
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


def test_keras_learns_the_demo_dataset(tmp_path):
    assert demo.main([str(tmp_path)]) == 0
    assert train_keras.main(tmp_path / "dataset") > 0.7  # chance is a third
