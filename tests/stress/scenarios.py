"""What is converted: every source, encoder, step and container, and each way of meeting an earlier dataset."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from beam_pipelines import cli
from tests import every_job
from tests.audit.support import MODEL
from tests.stress import layouts, programs

_HERE = Path(__file__).parent
_MAP = f"--map={_HERE}/user_code.py:twice_or_never"
_SPLITS = "--splits=train=0.6,validation=0.4"


@dataclass(frozen=True)
class Scenario:
    job: str
    draw: Callable  # takes a folder, a count and a seed, and returns the flags that this input needs
    flags: str = "--num_shards=2"
    over: str = "rerun"  # the earlier dataset is of this input; or "overwrite" or "append" another's; or "nothing"
    program: Callable = cli.main  # takes the words, and ends the process
    in_the_cloud: bool = False  # it also meets the faults of GCS, S3, Azure and Prism, which cost more
    tool: str = ""  # the command that is harmed in place of a conversion, on a dataset of three versions
    commits: bool = True  # if not, it only adds files to the dataset's folder, one by one

    def plus(self, flags):
        return replace(self, flags=f"{self.flags} {flags}")


def _labelled(draw, flags="", **more):
    return Scenario("classification", draw, **more).plus(flags)


def _boxes(draw, flags="", **more):
    return Scenario("detection", draw, **more).plus(flags)


def _masks(image, mask, flags=""):
    return Scenario("segmentation", layouts.with_masks(image, mask)).plus(flags)


_SOURCES = {job: Scenario(job, draw, "") for job, draw in every_job.JOBS.items()} | {
    "split_folders": _labelled(layouts.named("{split}/{label}/{number}.jpg"), over="nothing"),
    "splits_in_classes": _labelled(layouts.named("{label}/{split}/{number}.jpg"), "--compression=gzip"),
    "unlabelled": _labelled(layouts.named("{number}.jpg"), "--workers=2"),
    "tar": _labelled(layouts.tar, over="overwrite"),
    "zip": _labelled(layouts.zipped),
    "table_with_columns": _labelled(layouts.with_table("labels.csv", "--input={input}/labels.csv"), "--columns=all"),
    "metadata_with_target": _labelled(layouts.with_table("metadata.csv"), "--target=price"),
    "split_lists": _labelled(layouts.with_split_lists),
    "nested_classes": _labelled(layouts.named("food/{label}/{split}x/{number}.jpg"), "--class_depth=2"),
    "urls": _labelled(layouts.urls, over="overwrite"),
    "captions": _labelled(layouts.captions, "--target=caption"),
    "parquet": _labelled(layouts.parquet, over="overwrite"),
    "webdataset": _labelled(layouts.webdataset),
    "imagenet_tars": Scenario("imagenet", layouts.imagenet_tars, "--allow_partial --num_shards=train=2,validation=1"),
    "coco_masks_keypoints": _boxes(layouts.coco_outlines, "--masks --keypoints"),
    "voc": _boxes(layouts.voc),
    "yolo": _boxes(layouts.yolo, over="nothing"),
    "cvat": _boxes(layouts.cvat, over="overwrite"),
    "labelme": _boxes(layouts.labelme),
    "box_table": _boxes(layouts.box_table),
    "voc_masks": _masks("JPEGImages/{number}.jpg", "SegmentationClass/{number}.png"),
    "cityscapes": _masks(
        "leftImg8bit/{split}/ulm/ulm_{number}_leftImg8bit.jpg", "gtFine/{split}/ulm/ulm_{number}_gtFine_labelIds.png"
    ),
    "camvid": _masks("{split}/{number}.jpg", "{split}_labels/{number}.png"),
    "masks_beside": _masks("{number}.jpg", "{number}_mask.png"),
    "videos": Scenario("sequences", layouts.videos, "--frames_per_shard=5"),
}

_ENCODERS = {
    "map": _labelled(layouts.class_folders, _MAP),
    "map_boxes": _boxes(layouts.voc, _MAP),
    "tensors": _labelled(layouts.bands, "--encoding=tensor"),
    "tiles_with_boxes": _boxes(layouts.coco_outlines, "--tile=32x32 --masks"),
    "tiles_with_masks": _masks("images/{number}.jpg", "masks/{number}.png", "--tile=32x32 --tile_overlap=8"),
    "cut_by_size": Scenario("classification", layouts.class_folders, "--encoding=raw --shard_size=30kB"),
}

_STEPS = {
    "exclude_limit_classes": _labelled(layouts.with_lists, "--limit=5"),
    "exclude_like": _labelled(layouts.with_another_dataset),
    "dedupe_exact": _labelled(layouts.with_copies, "--dedupe=exact", over="nothing"),
    "dedupe_near_by_content": _labelled(layouts.with_copies, f"--dedupe=near --split_by=content {_SPLITS}"),
    "resized_once": _labelled(layouts.class_folders, f"--max_side=24 {_SPLITS}"),
    "groups": _labelled(layouts.class_folders, rf"--group_pattern=(\d+) {_SPLITS}"),
    "stratified_folds": Scenario("classification", layouts.class_folders, "--folds=3 --stratify"),
}

_APPENDS = {
    "append": _labelled(layouts.class_folders, _SPLITS, over="append"),
    "append_dedupe": _labelled(layouts.with_copies, "--dedupe=near", over="append"),
    "append_parquet": _labelled(layouts.parquet, over="append"),
    "append_urls": _labelled(layouts.urls, over="append"),
    "append_boxes": _boxes(layouts.voc, over="append"),
}

_PIPELINES = {
    "write_rows": _labelled(layouts.class_folders, program=programs.write_rows),
    "write_samples": _boxes(layouts.voc, program=programs.write_samples),
}

_EDIT = "edit {output} --remove={lists}/remove.txt --relabel={lists}/relabel.csv --direct_num_workers=2"
_VERSIONS = {
    "pruning_rerun": _labelled(layouts.class_folders, "--keep_versions=1"),
    "restore": _labelled(layouts.class_folders, tool="versions {output} --restore=first"),
    "prune": _labelled(layouts.class_folders, tool="versions {output} --keep=1"),
    "edit": _labelled(layouts.class_folders, tool=_EDIT),
    "purge": _labelled(layouts.class_folders, tool=f"{_EDIT} --purge --keep_versions=all"),
}
_EXPORT = "export {output} {output}/exported --direct_num_workers=2"
_BESIDE = {
    "export_folders": _labelled(layouts.class_folders, tool=f"{_EXPORT} --to=folders", commits=False),
    "export_parquet": _labelled(layouts.class_folders, tool=f"{_EXPORT} --to=parquet", commits=False),
    "export_coco": _boxes(layouts.voc, tool=f"{_EXPORT} --to=coco --without=difficult,truncated", commits=False),
    "audit": _labelled(layouts.class_folders, tool=f"audit {{output}} --model={MODEL} --size=32x32", commits=False),
}
_IN_TFRECORD = _SOURCES | _ENCODERS | _STEPS | _APPENDS | _PIPELINES | _VERSIONS

_IN_OTHER_CONTAINERS = {
    f"{name}_to_{container}": _IN_TFRECORD[name].plus(f"--shard_format={container}")
    for container in ("array_record", "webdataset")
    for name in ("classification", "coco_masks_keypoints", "cut_by_size", "append_dedupe", "write_rows")
}

_IN_THE_CLOUD = (
    *("imagenet_tars", "parquet", "yolo", "segmentation", "map", "dedupe_exact", "append", "write_rows"),
    *("classification_to_array_record", "cut_by_size_to_webdataset", "restore", "purge", "export_folders"),
)

SCENARIOS = _IN_TFRECORD | _IN_OTHER_CONTAINERS | _BESIDE
SCENARIOS |= {name: replace(SCENARIOS[name], in_the_cloud=True) for name in _IN_THE_CLOUD}
