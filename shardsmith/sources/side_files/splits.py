"""Gives each image the split that the side files state, by their names or in a column."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from shardsmith.common.alerts import warn
from shardsmith.common.names import USUAL_SPLITS, some_of, split_named
from shardsmith.common.text import counted
from shardsmith.core.columns import plain_name
from shardsmith.core.splitting import is_held_out, is_training, keep_held_out, split_called
from shardsmith.core.statistics import understood
from shardsmith.errors import Undecided
from shardsmith.samples import Listed, Sample, Skipped
from shardsmith.sources.image_index import stem
from shardsmith.sources.layouts import Pending
from shardsmith.sources.side_files import finding
from shardsmith.sources.side_files.reading import SideTable
from shardsmith.sources.table.label_columns import SPLIT_COLUMNS, split_in_cell
from shardsmith.storage import FileRef

S = TypeVar("S", Sample, Pending)
_ORDERS = (("test", "train"), ("train", "test"), USUAL_SPLITS)
_MOST = 10  # splits
Stated = Mapping[FileRef, Mapping[str, str]]  # by file, the split of each image that it names


def split_column(table: SideTable) -> int | None:
    for at in table.further():
        if plain_name(table.heading(at)) in SPLIT_COLUMNS:
            return at
    for at in table.further():
        splits = set(map(split_named, set(table.column(at).values())))
        if len(splits) > 1 and None not in splits:
            return at
    is_of_splits = finding.is_about_splits(table.file.name) and len(table.further()) == 1
    return table.further()[0] if is_of_splits and len(set(table.column(table.further()[0]).values())) <= _MOST else None


def stated_in(tables: Sequence[SideTable]) -> Stated:
    """A split may be a number yet, which `divide` asks about."""
    stated: dict[FileRef, Mapping[str, str]] = {}
    for table in tables:
        file = table.file
        if (at := split_column(table)) is not None:
            cells = table.column(at)
            splits = {cell: split_in_cell(cell, table.heading(at)) for cell in set(cells.values())}
            splits = {cell: split_called(cell) if split is None else split for cell, split in splits.items()}
            stated[file] = {image: split for image, cell in cells.items() if (split := splits[cell])}
        elif split := finding.split_of_list(file.name):
            stated[file] = {image: split for image, _ in table.rows}
    # Beside the lists of known splits, a list of further images is a split of its own name.
    listed = {image for splits in stated.values() for image in splits}
    for table in tables if stated else ():
        if table.file not in stated and listed.isdisjoint(image for image, _ in table.rows):
            stated[table.file] = dict.fromkeys(dict(table.rows), split_called(stem(table.file.name)))
    return stated


def divide(samples: Iterable[S], stated: Stated, values: Mapping[str, str]) -> Iterator[S | Listed]:
    """An image that no file names keeps its folder's split. Without one it is train, unless train has a list."""
    splits = _by_image({file: _with_names(file, own, values) for file, own in stated.items()})
    named = {split for own in splits.values() for split in own}
    yield understood(f"The splits are those of {some_of(sorted(file.name for file in stated))}.")
    unlisted = []
    for sample in samples:
        if own := splits.get(sample.location):
            yield from (sample._replace(split=each) if named != {"train"} else sample for each in own)
        elif sample.split or not any(map(is_training, named)):
            yield sample._replace(split=sample.split or "train")
        else:
            unlisted.append(sample.location)
    if unlisted:
        warn("Skipping %s that no split's list names, such as %s.", counted(len(unlisted), "image"), min(unlisted))
        yield Skipped(len(unlisted))


def _with_names(file: FileRef, splits: Mapping[str, str], values: Mapping[str, str]) -> Mapping[str, str]:
    """Datasets do not agree on which number is which split, so only the user can say."""
    if numbers := sorted(filter(str.isdecimal, set(splits.values()) - values.keys()), key=int):
        choices = {
            f"train on {numbers[order.index('train')]}": ",".join(map("=".join, zip(numbers, order, strict=True)))
            for order in _ORDERS
            if len(order) == len(numbers)
        } or {"keep the numbers": ",".join(f"{number}=split{number}" for number in numbers)}
        raise Undecided.between(
            f"{file.location} seems to divide the images, but does not say which of {some_of(numbers)} is which split.",
            {does: {"split_values": text} for does, text in choices.items()},
        )
    return {image: values.get(split, split) for image, split in splits.items()} if values else splits


def _by_image(stated: Stated) -> dict[str, list[str]]:
    named = {split for splits in stated.values() for split in splits.values()}
    trainval = "" if {"train", "validation"} <= named else "train"
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for image, split in (pair for splits in stated.values() for pair in splits.items()):
        if split := trainval if split == "trainval" else split:
            found[image][split] = None
    return keep_held_out({image: list(splits) for image, splits in found.items()})


def refuse_folds(stated: Stated) -> None:
    """Raises if two files each have a train, and one trains on what is held out: they are folds or versions."""
    trained = {file: {image for image, split in own.items() if split == "train"} for file, own in stated.items()}
    held_out = {image for own in stated.values() for image, split in own.items() if is_held_out(split)}
    rivals = {frozenset(images): file for file, images in reversed(trained.items()) if images}
    if len(rivals) > 1 and not all(map(held_out.isdisjoint, rivals)):
        first, second, *_ = files = sorted(rivals.values(), key=lambda file: file.location)
        problem = f"{first.location} and {second.location} divide the images in different ways."
        raise Undecided.between(problem, finding.one_family_each(files, list(stated)))
