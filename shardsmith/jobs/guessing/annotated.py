"""Looks for signs of boxes and of masks."""

from collections.abc import Iterator, Sequence
from typing import Any

from shardsmith import storage
from shardsmith.common.names import some_of
from shardsmith.errors import ShardsmithError, StorageError
from shardsmith.jobs.detection import Detection
from shardsmith.jobs.guessing.candidates import Candidate, Odds
from shardsmith.jobs.guessing.glimpse import Glimpse
from shardsmith.jobs.segmentation import Segmentation
from shardsmith.sources.boxes import known
from shardsmith.sources.boxes.download import Download
from shardsmith.sources.folders import names
from shardsmith.sources.layouts import Layout, Recognised
from shardsmith.sources.masks.layouts import SideBySide
from shardsmith.storage.trees import is_image


def source_of(job: Any) -> Recognised:
    """Gives the source of a job that has `--input_format`."""
    source = job.recipe().source
    assert isinstance(source, Recognised)
    return source


def boxes(glimpse: Glimpse) -> Iterator[Candidate]:
    source = source_of(glimpse.job(Detection))
    download = Download(glimpse.entries, source.input)
    if not (fitting := _box_layouts(source, download)):
        return
    sees = _boxes_in(fitting)
    if glimpse.images or source.input.path != glimpse.path:  # the source goes from a data.yaml to its folder
        yield Candidate(Detection.name, sees, Odds.CLEAR, explains_folders=False)
    elif len(glimpse.entries) == 1 and glimpse.entries[0][1].location == glimpse.path:
        folder = storage.parent(glimpse.path)
        folder = storage.parent(folder) if names.says_annotations(folder.rpartition("/")[2]) else folder
        flags = {"input": folder, "annotations": glimpse.path}
        yield Candidate(Detection.name, f"{sees}, if their images are in {folder}", Odds.POSSIBLE, flags)


def packed_boxes(glimpse: Glimpse) -> Iterator[Candidate]:
    """Opens every archive in the input, as for COCO's zips. That is slow, so it is asked last."""
    if glimpse.images or not glimpse.data("archive"):
        return
    source = source_of(glimpse.job(Detection))
    try:
        download = source.input.open()
    except StorageError:
        raise
    except ShardsmithError:  # the user is told to give one archive, and then hears what is wrong with it
        return
    if any(is_image(key) for key, _ in download.walk()) and (fitting := _box_layouts(source, download)):
        yield Candidate(Detection.name, _boxes_in(fitting), Odds.CLEAR)


def _box_layouts(source: Recognised, download: Any) -> list[str]:
    return [layout.name for layout in source.layouts if type(layout) in known.LAYOUTS and layout.fit(download).fits]


def _boxes_in(layouts: Sequence[str]) -> str:
    first, *others = layouts
    return f"boxes in the layout {first}" + f" (and {some_of(others)}: see --input_format)" * bool(others)


def masks(glimpse: Glimpse) -> Iterator[Candidate]:
    if layout := mask_layout(glimpse):
        sees = f"images and masks in the layout {layout.name}"
        yield Candidate(Segmentation.name, sees, Odds.CLEAR, explains_folders=not isinstance(layout, SideBySide))


def mask_layout(glimpse: Glimpse, **flags: str) -> Layout | None:
    layouts = source_of(glimpse.job(Segmentation, **flags)).layouts
    return next((layout for layout in layouts if layout.fit(glimpse.tree).fits), None)
