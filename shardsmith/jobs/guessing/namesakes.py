"""Looks for signs that a few folders are no classes, but hold each sample's parts: their files have the same names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from shardsmith import storage
from shardsmith.common.names import split_named
from shardsmith.errors import ShardsmithError
from shardsmith.jobs.guessing import pictures
from shardsmith.jobs.guessing.annotated import mask_layout
from shardsmith.jobs.guessing.candidates import Candidate, Odds
from shardsmith.jobs.guessing.input_view import InputView
from shardsmith.jobs.paired import Paired
from shardsmith.jobs.segmentation import Segmentation
from shardsmith.sources import pairing
from shardsmith.sources.boxes.download import spread
from shardsmith.sources.folders import names
from shardsmith.sources.plane_folders import EXTENSIONS
from shardsmith.storage import FileRef
from shardsmith.trees import is_image

Sides = Mapping[str, Mapping[str, FileRef]]  # the images in each folder, by the stems of their paths in it

_MOST_SIDES = 6
_ENDING = re.compile(r"([-_.][a-z]+[0-9]?|x[0-9])\Z", re.IGNORECASE)  # as in 21_manual1 and 0001x4


def tuples(view: InputView) -> Iterator[Candidate]:
    if "keys" in view.given:
        yield Candidate(Paired.name, "tuples in the folders that --keys names", Odds.CLEAR)
        return
    wrapper, sides = _sides(view)
    if not 1 < len(sides) <= _MOST_SIDES:
        return
    yield from _masks_by_another_name(view, sides)
    by_name = _are_alike(parts := list(sides.values()))
    if not by_name:  # they could be paired only by position
        parts = [{**{_ENDING.sub("", stem.rpartition("/")[2]): side[stem] for stem in side}, **side} for side in parts]
        if not _are_alike(parts) or len(set(map(len, sides.values()))) > 1:
            return
    flags = {"keys": ",".join(sides)} | ({} if by_name else {"pair_by": "position"})
    if wrapper and storage.is_folder(view.path):
        flags["input"] = storage.join(view.path, wrapper)
    sees = f"tuples of images, as the files in {', '.join(f'{name}/' for name in sides)} have like names"
    yield Candidate(Paired.name, sees, _odds(sides, parts), flags)


def _sides(view: InputView) -> tuple[str, Sides]:
    """Gives the folder that wraps all the images, and those in it. A split's folder may lie above or below them."""
    paths = [(key.split("/"), file) for key, file in view.entries if is_image(key, EXTENSIONS) and "/" in key]
    wrapper = list(os.path.commonprefix([steps[:-1] for steps, _ in paths]))  # noqa: RUF071 (it compares whole steps)
    sides = defaultdict[str, dict[str, FileRef]](dict)
    for steps, file in ((steps[len(wrapper) :], file) for steps, file in paths):
        if side := next((name for name in steps[:-1] if not split_named(name)), None):
            steps.remove(side)
            sides[side][pairing.stem("/".join(steps))] = file
    return "/".join(wrapper), dict(sorted(sides.items()))


def _shared(parts: Sequence[Mapping[str, FileRef]]) -> list[str]:
    return sorted(set(parts[0]).intersection(*parts))


def _are_alike(parts: Sequence[Mapping[str, FileRef]]) -> bool:
    return 2 * len(_shared(parts)) >= min(len(set(part.values())) for part in parts)


def _odds(sides: Sides, parts: Sequence[Mapping[str, FileRef]]) -> Odds:
    """Classes have namesakes too, if each counts its images from 0 or 1. Then only the pictures can tell."""
    shared = spread(_shared(parts), pictures.PAIRS + 1)
    seen = [[pictures.look_at(part[stem]) for stem in shared] for part in parts]
    by_name = _are_alike(list(sides.values()))
    are_deep = {all(each.is_deep for each in side) for side in seen}
    has_exr = any(part[shared[0]].name.lower().endswith(".exr") for part in parts)
    if has_exr or len(are_deep) > 1 or any(name.startswith("depth") for name in sides):
        return Odds.CLEAR if by_name else Odds.POSSIBLE
    kinds = [
        {
            (part[stem].name.rpartition(".")[2].lower(), each.is_grey, each.is_drawn)
            for stem, each in zip(shared, side, strict=True)
        }
        for part, side in zip(parts, seen, strict=True)
    ]
    are_counted = all(any(re.fullmatch(r"(.*/)?\D*0*[01]\D*", stem) for stem in side) for side in sides.values())
    are_parts = not set.intersection(*kinds) or any(pictures.show_the_same(seen[0], side) for side in seen[1:])
    bare = [shared[0] in {stem.rpartition("/")[2] for stem in side} for side in sides.values()]
    are_named_so = not are_counted if by_name else len(set(bare)) > 1  # or one side's names go on from another's
    return Odds.POSSIBLE if are_parts or are_named_so or any(map(names.says_only_images, sides)) else Odds.REMOTE


def _masks_by_another_name(view: InputView, sides: Sides) -> Iterator[Candidate]:
    if not any(map(names.says_only_images, sides)):
        return
    for name in (name for name in sides if not names.says_only_images(name)):
        with suppress(ShardsmithError):
            if mask_layout(view, mask_folder=name):
                sees = f"images, whose masks may be in {name}/"
                yield Candidate(Segmentation.name, sees, Odds.POSSIBLE, {"mask_folder": name})
