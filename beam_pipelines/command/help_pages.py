"""Holds what `--help` shows: each command's examples, and the groups of a job's flags."""

import argparse
import textwrap
from typing import Any

from shardsmith import flags

EXAMPLES = {
    "convert": {
        "see what the input is, and convert it": "photos records",
        "only say what would be done": "export.zip records --plan",
        "pass flags on to the job": "gs://bucket/photos gs://bucket/records --max_side 512",
    },
    "classification": {
        "a folder for each class": "photos records",
        "set a tenth aside, and drop copies": "photos records --splits train=0.9,validation=0.1 --dedupe near",
        "a table of paths and labels, with its other columns": "labels.csv records --columns all",
        "numbers to predict": "houses.csv records --target price",
    },
    "imagenet": {
        "the folder that holds the two tars and the devkit": "downloads records",
        "some of the classes, made smaller": "imagenet100 records --allow_partial --max_side 320",
    },
    "glow": {
        "the downsampled ImageNet download": "oord records --res 64 --write",
        "any images, cropped and resized": "photos records --res 32 --resize --write",
    },
    "paired": {
        "a folder for each key": "tuples records --keys amp,phs,img,depth",
        "one file, in name order": "tuples records --keys img,depth --single_file train.tfrecord",
    },
    "segmentation": {
        "images/ and masks/, a VOC tree or Cityscapes": "scenes records",
        "masks in a folder of another name": "scenes records --mask_folder truth",
        "very large images, cut into tiles": "aerial records --tile 512x512",
    },
    "detection": {
        "an export that holds the images and their annotations": "export.zip records",
        "annotations that lie elsewhere, with instance masks": "train2017 records --annotations instances.json --masks",
    },
    "ssd": {
        "1,000 batches of 32": "coco_records batches --batch_size 32 --steps 1000",
        "the same for each of 8 workers": "coco_records batches --batch_size 32 --steps 1000 --workers 8",
    },
    "sequences": {
        "videos, or folders of numbered frames": "recordings records",
        "every fifth frame, as a model's vector": "recordings records --every 5 --model ResNet50",
    },
    "records": {
        "check, shuffle and reshard": "old_shards records --num_shards 64",
        "merge two sets, and drop copies": "'old/*.tfrecord,new/*.tfrecord' records --dedupe exact",
    },
    "demo": {"draw the images and write the dataset in this folder": "shapes"},
    "verify": {"check every checksum": "records", "also decode every image": "records --decode"},
    "inspect": {"show the first record": "records", "save some images": "records --records 0-9 --save_images seen"},
    "view": {"print a URL to open": "records", "an old version, on a port of your choice": "records@1 --port 8000"},
    "report": {"rebuild the page": "records"},
    "audit": {"with the default model": "records", "with a faster one": "records --model timm/resnet18.a1_in1k"},
    "edit": {
        "correct it": "records --remove bad.txt --relabel fixed.csv",
        "erase images from every version": "records --remove takedown.txt --purge",
    },
    "versions": {"list them": "records", "name and keep the current one": "records --tag paper"},
    "diff": {"say what changed": "old_records records", "list every change": "old_records records --json"},
    "export": {
        "a folder for each class": "records photos --to folders",
        "boxes for Ultralytics, without their masks": "records yolo --to yolo --without masks",
    },
}
"""Holds each command's arguments, by what they are for."""

COMMON = "common flags"
_OWN, _OTHER = "flags of this job", "other flags"
GROUPS = {
    COMMON: "input output split splits num_shards shard_format plan overwrite append",
    _OWN: "",
    "images": "encoding quality max_side size tile tile_overlap exif check pixel_range background bands model map",
    "cleaning and dividing": "dedupe split_by group_pattern stratify folds exclude exclude_like limit fail_on_leak",
    "shards": "shard_size compression seed workers",
    "limits": "max_rejected max_pixels max_file_bytes max_record_bytes",
    _OTHER: "",
}
"""Lists the flags under each heading. One that is not named here goes under the job's own, unless every job has it."""

JOB_EPILOG = """\
Beam's flags, such as --runner and --direct_num_workers, are passed on.
--no_wait returns as soon as a remote runner has the job."""

SWITCH = "BOOL"
_WIDTH = 78


class Formatter(argparse.RawDescriptionHelpFormatter):
    """Keeps the examples' lines, and shows a flag's value once, however many spellings it has."""

    def _format_action_invocation(self, action: argparse.Action) -> str:
        if not action.option_strings or action.nargs == 0:
            return super()._format_action_invocation(action)
        value = "" if action.metavar == SWITCH else f" {action.metavar or action.dest.upper()}"
        return ", ".join(action.option_strings) + value


def opening(command: str, description: str | None) -> str:
    """Gives the top of a command's page."""
    paragraphs = [textwrap.fill(" ".join((description or "").split()), _WIDTH)]
    if examples := EXAMPLES.get(command):
        lines = (f"  # {purpose}\n  shardsmith {command} {words}" for purpose, words in examples.items())
        paragraphs.insert(0, "\n".join(["examples:", *lines]))
    return "\n\n".join(paragraphs)


def groups_of(job_type: Any) -> dict[str, list[str]]:
    """Gives the flags that a job offers by their headings. Those that it cannot do without come first."""
    from shardsmith.job import Job

    declared = {name: flag for name, flag in flags.flags_of(job_type).items() if name not in job_type.lacks}
    shared = flags.flags_of(Job)
    groups = {heading: [name for name in names.split() if name in declared] for heading, names in GROUPS.items()}
    placed = {name for names in groups.values() for name in names}
    for name, (_, default) in declared.items():
        if name not in placed:
            groups[COMMON if default is flags.REQUIRED else _OTHER if name in shared else _OWN].append(name)
    return groups


def flag_text(flag: flags.Flag, default: Any) -> str:
    shown = default not in (None, "", flags.REQUIRED) and default is not False
    note = " (required)" if default is flags.REQUIRED else (f" (default: {default})" if shown else "")
    return (flag.help + note).replace("%", "%%")


def metavar(name: str, flag: flags.Flag) -> str | None:
    if name in ("input", "output"):
        return name.upper()
    return flag.metavar or getattr(flag.parse, "metavar", "PATH" if flag.parse is flags.path else None)
