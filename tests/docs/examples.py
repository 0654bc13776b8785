"""What each page's blocks need in order to run, and every way in which the tests depart from what a page says.

A page that is not in `SETTINGS` runs as it is written, beside `photos/`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.docs import inputs
from tests.support import ROOT

BUCKET = "bucket"
"""What is made in this folder goes to the emulator, which stands for every bucket in the manual."""

HOME, BUCKET_SHOWN = "/home/you", "gs://my-bucket"
"""What the working folder and the bucket are called in the output that a page shows."""

NOT_RUN = {
    "make ": "it installs from the network, or runs the tests. Its target is checked",
    "pip install ": "it needs the network. test_installed.py installs from a wheel and from git",
    "python3.11 -m venv ": "only `pip install` would use that environment",
    ".venv-airflow/bin/": "tests/deploy/test_airflow.py runs these in a real Airflow",
    "shardsmith view ": "it serves until it is stopped. tests/viewer runs it, and checks what it prints",
    "shardsmith audit ": "it needs PyTorch and a model. tests/audit checks the output that its page shows",
    "gcloud ": "it needs Google Cloud",
    "python -m benchmarks audit ": "it needs PyTorch and another tool, and takes minutes. Its flags are checked",
    "python -m benchmarks race ": "it takes an hour. Its flags are checked",
    "python -m benchmarks augmenting ": "it installs other tools, and takes minutes. Its flags are checked",
    "python -m benchmarks reading ": "it installs other tools, and takes minutes. Its flags are checked",
    "python -m tests.stress ": "it takes half an hour. test_stress.py runs a part of it",
    "python -m tests.fuzz ": "it takes ten minutes. test_fuzz.py runs it with fewer cases",
}
"""The reason for leaving out any command that starts so."""


class Change(NamedTuple):
    old: str
    new: str
    reason: str


CHANGED_EVERYWHERE = (
    Change("--runner DataflowRunner", "--runner DataflowRunner --dry_run", "it needs Google Cloud"),
    Change("deploy/template.py build", "deploy/template.py build --print", "it needs Docker and Google Cloud"),
    Change("deploy/template.py submit", "deploy/template.py submit --print", "it needs Google Cloud"),
)

SMALL_IMAGENET = Change("shardsmith imagenet", "shardsmith imagenet --allow_partial --num_shards 2", "it has 6 images")


class Setting(NamedTuple):
    inputs: Mapping[str, Callable] = {"photos": inputs.class_folders}  # what makes each path
    changes: Sequence[Change] = ()
    arguments: Sequence[str] = ()  # for a Python block that is a whole job, besides its --output
    is_for_pytorch: bool = False  # its Python blocks run in that environment, unless they import Keras


PHOTOS = Setting().inputs
DEMO, RECORDS = {"demo/images": inputs.demo_images}, {"records": inputs.demo_records}

SETTINGS = {
    "CONTRIBUTING.md": Setting({"tests": partial(Path.symlink_to, target=ROOT / "tests")}),
    "README.md": Setting({"photos": inputs.untidy_folders}, is_for_pytorch=True),
    "docs/guide/boxes.md": Setting(
        PHOTOS | {"pets.v3i.yolov8.zip": inputs.yolo_zip, "coco": inputs.coco, "boxes.csv": inputs.box_table}
    ),
    "docs/guide/buckets.md": Setting(DEMO),
    "docs/guide/classes.md": Setting(
        {"photos": partial(inputs.class_folders, each=50), "captioned": inputs.named_files}
        | {"labels.csv": inputs.table, "houses.csv": inputs.table, "tags.csv": inputs.tag_table}
        | {"flowers.zip": inputs.archive, "beans": inputs.parquet, "pets": inputs.webdataset_tars}
    ),
    "docs/guide/cleaning.md": Setting(DEMO),
    "docs/guide/dataflow.md": Setting({f"{BUCKET}/ilsvrc2012": inputs.imagenet}, changes=[SMALL_IMAGENET]),
    "docs/guide/export.md": Setting(RECORDS | {"instances": partial(inputs.box_dataset, masks=True)}),
    "docs/guide/first-dataset.md": Setting({}),
    "docs/guide/imagenet.md": Setting({"ilsvrc2012": inputs.imagenet}),
    "docs/guide/masks.md": Setting(
        {"scenes": inputs.masked_images, "aerial": inputs.masked_rasters}
        | {"roads": inputs.colour_masked_images, "colours.csv": inputs.colour_table}
    ),
    "docs/guide/recipes.md": Setting(
        {"records": partial(inputs.dataset, splits="train=0.75,validation=0.25"), "coco": inputs.coco},
        changes=[
            Change('"resnet18", pretrained=True', '"test_resnet"', "timm would download its weights"),
            Change("_fpn(num_classes", "_fpn(weights_backbone=None, num_classes", "so would torchvision"),
            Change("--max_side 512", "--max_side 48", "so that its small images are resized too"),
        ],
        is_for_pytorch=True,
    ),
    "docs/guide/tfrecords.md": Setting(RECORDS | {"old_shards": inputs.foreign_records, "pets": inputs.dataset}),
    "docs/guide/training.md": Setting(RECORDS | {"demo/dataset": inputs.demo_records}, is_for_pytorch=True),
    "docs/guide/updating.md": Setting(DEMO),
    "docs/guide/urls.md": Setting(
        {"urls.csv": inputs.url_list},
        changes=[Change("urls.csv downloaded", "urls.csv downloaded --allow_private_hosts", "it is on loopback")],
    ),
    "docs/guide/videos.md": Setting(
        {"gameplay": inputs.frames, "small.keras": inputs.model},
        changes=[Change("--model ResNet50", "--model small.keras", "Keras would download its weights")],
    ),
    "docs/guide/when-a-run-stops.md": Setting(RECORDS | {"VOC2012": inputs.voc, "broken": inputs.broken_folders}),
    "docs/guide/your-code.md": Setting(DEMO),
    "docs/cli.md": Setting(DEMO),
    "docs/extending.md": Setting(
        {"voc": inputs.voc, "photos": inputs.captioned, "pets": inputs.named_files},
        arguments=["--input=voc", "--tile=16"],
    ),
    "docs/migrating.md": Setting(
        PHOTOS
        | {"train_64x64": inputs.small_pngs, "valid_64x64": inputs.small_pngs}
        | {"data/train_384": inputs.tuples, "div2k": inputs.small_and_large, "coco": inputs.coco},
        changes=[
            Change("--res 64", "--res 64 --num_shards 2", "2,080 shards take long"),
            Change("-b 32 -s 1000 -w 8", "-b 1 -s 1 -w 8", "it would write 321 GB"),
        ],
    ),
    "docs/readers.md": Setting(RECORDS),
}


def setting_of(page):
    return SETTINGS.get(page, Setting())


def why_not_run(command):
    return next((reason for start, reason in NOT_RUN.items() if command.startswith(start)), None)
