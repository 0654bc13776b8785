"""Looks for signs of boxes and of masks."""

from collections.abc import Iterator, Sequence
from typing import Any

from shardsmith import storage
from shardsmith.common.names import some_of
from shardsmith.jobs.detection import Detection
from shardsmith.jobs.guessing.candidates import Candidate, Odds
from shardsmith.jobs.guessing.input_view import InputView
from shardsmith.jobs.segmentation import Segmentation
from shardsmith.sources.boxes import known
from shardsmith.sources.boxes.download import Download
from shardsmith.sources.boxes.object_fields import ParquetBoxes
from shardsmith.sources.folders import names
from shardsmith.sources.image_columns import WithColumns
from shardsmith.sources.layouts import InputLayout, Recognised, unless_damaged
from shardsmith.sources.masks.layouts import SideBySide
from shardsmith.sources.masks.packed import ParquetMasks
from shardsmith.trees import is_image


def source_of(job: Any) -> Recognised:
    """Gives the source of a job that has `--input_format`."""
    source = job.recipe().source
    source = source.source if isinstance(source, WithColumns) else source
    assert isinstance(source, Recognised)
    return source


def boxes(view: InputView) -> Iterator[Candidate]:
    source = source_of(view.job(Detection))
    download = Download([*view.entries, *(() if view.images else view.members)], source.input)
    if not (fitting := _box_layouts(source, download)):
        return
    sees = _boxes_in(fitting)
    if (
        view.images or view.members or ParquetBoxes.name in fitting or source.input.path != view.path
    ):  # the source goes from a data.yaml to its folder
        parents = {key.rpartition("/")[0].rpartition("/")[2] for key, _ in view.images}
        yield Candidate(Detection.name, sees, Odds.CLEAR, explains_folders=all(map(names.says_only_images, parents)))
    elif len(view.entries) == 1 and view.entries[0][1].location == view.path:
        folder = storage.parent(view.path)
        folder = storage.parent(folder) if names.says_annotations(folder.rpartition("/")[2]) else folder
        flags = {"input": folder, "annotations": view.path}
        yield Candidate(Detection.name, f"{sees}, if their images are in {folder}", Odds.POSSIBLE, flags)


def packed_boxes(view: InputView) -> Iterator[Candidate]:
    """Opens every archive in the input, as for COCO's zips. That is slow, so it is asked last."""
    if view.images or not view.data("archive"):
        return
    source = source_of(view.job(Detection))
    with unless_damaged():  # the user is told to give one archive, and then hears what is wrong with it
        download = source.input.open()
        if any(is_image(key) for key, _ in download.walk()) and (fitting := _box_layouts(source, download)):
            yield Candidate(Detection.name, _boxes_in(fitting), Odds.CLEAR)


def _box_layouts(source: Recognised, download: Any) -> list[str]:
    return [layout.name for layout in source.layouts if type(layout) in known.LAYOUTS and layout.fit(download).fits]


def _boxes_in(layouts: Sequence[str]) -> str:
    first, *others = layouts
    return f"boxes in the layout {first}" + (f" (and {some_of(others)}: see --input_format)" if others else "")


def masks(view: InputView) -> Iterator[Candidate]:
    if layout := mask_layout(view):
        sees = f"images and masks in the layout {layout.name}"
        sees += f" ({layout.fit(view.tree).why})" if isinstance(layout, ParquetMasks) else ""
        yield Candidate(Segmentation.name, sees, Odds.CLEAR, explains_folders=not isinstance(layout, SideBySide))


def mask_layout(view: InputView, **flags: str) -> InputLayout | None:
    layouts = source_of(view.job(Segmentation, **flags)).layouts
    return next((layout for layout in layouts if layout.fit(view.tree).fits), None)
