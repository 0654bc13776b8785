"""What each page's blocks need in order to run, and every way in which the tests depart from what a page says.

A page that is not in `SETTINGS` runs as it is written, beside `photos/`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.docs import inputs
from tests.support import ROOT, put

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
    "gcloud ": "it needs Google Cloud",
    "python -m benchmarks.race ": "it takes an hour. Its flags are checked",
    "python -m benchmarks.duplicates ": "it installs another tool, and takes minutes. Its flags are checked",
    "python -m benchmarks.augmenting ": "it installs other tools, and takes minutes. Its flags are checked",
    "python -m benchmarks.reading ": "it installs other tools, and takes minutes. Its flags are checked",
    "python -m benchmarks.prism_scale ": "it takes half an hour. Its flags are checked",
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

KERAS_MODEL = """
import keras
model = keras.Sequential([keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2, "softmax")])
model.compile("sgd", "sparse_categorical_crossentropy")
"""


class Setting(NamedTuple):
    inputs: Mapping[str, Callable] = {"photos": inputs.class_folders}  # what makes each path
    given: str = ""  # Python that defines the names which a page leaves to its reader
    changes: Sequence[Change] = ()
    alone: Sequence[str] = ()  # a Python block that holds one of these texts gets an interpreter of its own
    arguments: Sequence[str] = ()  # for a Python block that is a whole job, besides its --output
    is_for_pytorch: bool = False  # on other pages, only the Python blocks that import it are


PHOTOS = Setting().inputs

SETTINGS = {
    "CONTRIBUTING.md": Setting({"tests": partial(Path.symlink_to, target=ROOT / "tests")}),
    "docs/archives.md": Setting({"flowers.zip": inputs.archive, "data.tar": inputs.archive}),
    "docs/cleaning.md": Setting(PHOTOS | {"benchmark/test": inputs.more_class_folders}),
    "docs/columns.md": Setting({"photos": inputs.captioned, "labels.csv": inputs.table, "houses.csv": inputs.table}),
    "docs/dataflow.md": Setting({f"{BUCKET}/ilsvrc2012": inputs.imagenet}, changes=[SMALL_IMAGENET]),
    "docs/detection.md": Setting(
        PHOTOS | {"pets.v3i.yolov8.zip": inputs.yolo_zip, "coco": inputs.coco, "boxes.csv": inputs.box_table}
    ),
    "docs/diff.md": Setting({"june": inputs.dataset, "july": partial(inputs.dataset, each=7)}),
    "docs/editing.md": Setting(
        PHOTOS
        | {"bad.txt": partial(put, data=b"cat/0.jpg\n"), "fixed.csv": partial(put, data=b"path,label\n1.jpg,cat\n")}
    ),
    "docs/excluding.md": Setting(PHOTOS | {"bad.txt": partial(put, data=b"cat/0.jpg\n")}),
    "docs/export.md": Setting({"records": inputs.dataset, "boxes": inputs.box_dataset}),
    "docs/extending.md": Setting(
        {"voc": inputs.voc, "photos": inputs.captioned, "pets": inputs.named_files},
        arguments=["--input=pets"],
        changes=[Change("cli.main(job=Trimmed)", "pass", "`pets` has no boxes. The command below it runs it")],
    ),
    "docs/urls.md": Setting(
        {"urls.csv": inputs.url_list},
        changes=[Change("urls.csv pets", "urls.csv pets --allow_private_hosts", "its server is on loopback")],
    ),
    "docs/imagenet.md": Setting({f"{BUCKET}/ilsvrc2012": inputs.imagenet}, changes=[SMALL_IMAGENET]),
    "docs/migrating.md": Setting(
        {"data/train_384": inputs.tuples, ".": inputs.vector_records},
        given="train_files, validation_files = [['train.tfrec']], [['validation.tfrec']]",
    ),
    "docs/other-readers.md": Setting(
        {
            "flowers": partial(inputs.dataset, each=52, num_shards=4),
            f"{BUCKET}/flowers": inputs.dataset,
            f"{BUCKET}/theirs": partial(inputs.dataset, each=52),
        },
        given="import shardsmith, tensorflow_datasets as tfds\naugment = dict",
        alone=["from tfrecord.reader"],
    ),
    "docs/pixel-datasets.md": Setting(
        PHOTOS
        | {"train_64x64": inputs.small_pngs, "valid_64x64": inputs.small_pngs, "data/train_384": inputs.tuples}
        | {
            "VOCdevkit/VOC2012": inputs.voc,
            "div2k": inputs.small_and_large,
            "roads": inputs.colour_masked_images,
            "classes.csv": inputs.colour_table,
        },
        changes=[Change("--res 64", "--res 64 --num_shards 2", "2,080 shards take long")],
    ),
    "docs/pytorch.md": Setting({"records": inputs.dataset, "drawings": inputs.dataset}, is_for_pytorch=True),
    "docs/reading.md": Setting(
        {"records": inputs.dataset, "folded": partial(inputs.dataset, folds=5, stratify=True)},
        given=KERAS_MODEL,
    ),
    "docs/records.md": Setting(
        {"old_shards": inputs.foreign_records, "kaggle": inputs.foreign_records}
        | {"birds": inputs.dataset, f"{BUCKET}/more_birds": inputs.dataset}
    ),
    "docs/sequences.md": Setting(
        {"gameplay": inputs.frames, "small.keras": inputs.model},
        changes=[Change("--model ResNet50", "--model small.keras", "Keras would download its weights")],
    ),
    "docs/shards.md": Setting({"beans": inputs.parquet, "pets": inputs.webdataset_tars}),
    "docs/ssd.md": Setting(
        {"coco": inputs.coco}, changes=[Change("-b 32 -s 1000 -w 8", "-b 1 -s 1 -w 8", "it would write 321 GB")]
    ),
    "docs/tables.md": Setting({"labels.csv": inputs.table}),
    "docs/tensors-and-tiles.md": Setting(
        {"EuroSAT_MS": inputs.many_bands, "scenes": inputs.masked_images, "aerial": inputs.voc}
    ),
    "docs/training.md": Setting(
        PHOTOS | {"coco": inputs.coco},
        changes=[
            Change('"resnet18", pretrained=True', '"test_resnet"', "timm would download its weights"),
            Change("_fpn(num_classes", "_fpn(weights_backbone=None, num_classes", "so would torchvision"),
            Change("--max_side 512", "--max_side 48", "so that its small images are resized too"),
        ],
        is_for_pytorch=True,
    ),
}


def setting_of(page):
    return SETTINGS.get(page, Setting())


def why_not_run(command):
    return next((reason for start, reason in NOT_RUN.items() if command.startswith(start)), None)
