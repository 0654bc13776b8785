"""Chooses the level of folders that gives the classes, and stops at side files that `classification` cannot read."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from shardsmith.common.names import some_of
from shardsmith.core.splitting import is_training, split_called
from shardsmith.core.statistics import ClassStats, understood
from shardsmith.errors import ShardsmithError, Undecided, UsageError
from shardsmith.formats import hugging_face, recognising, text_files
from shardsmith.samples import Rejection, Sample
from shardsmith.sources.captions import are_words
from shardsmith.sources.class_files import ClassFiles
from shardsmith.sources.class_folders import FolderLayout, InClasses, InSplits
from shardsmith.sources.folders import names
from shardsmith.sources.folders.arrangement import arrange
from shardsmith.sources.folders.explored import Explored, explored
from shardsmith.sources.image_index import ImageIndex, clean_name, endings_of
from shardsmith.sources.layouts import Amendment, InputLayout, Item
from shardsmith.sources.side_files import evidence, finding, reading, splits
from shardsmith.sources.side_files.reading import SideTable
from shardsmith.sources.side_files.tables_beside import TablesBeside
from shardsmith.storage import FileRef
from shardsmith.trees import Tree, is_image

LEAF = "leaf"
Depth = int | str  # from 1, or LEAF
Folders = Mapping[str, tuple[str, ...]]  # of each image, from its top class folder down
_LARGEST_CLASS_LIST = 1 << 20


@dataclass(frozen=True, kw_only=True)
class ClassSideFiles(evidence.SideFiles):
    depth: Depth | None = None
    by_folders_alone: bool = False  # the user named a layout that has no side files

    def prepare(self, root: Tree) -> None:
        """Beside the splits' folders, one that a split's list names is that split, and the others hold no samples."""
        if self.by_folders_alone or not (top := explored(root)).holds_images or not (found := arrange(top)).doubt:
            return
        lists = {file: split for file in self.suspects(top) if (split := finding.split_of_list(file.name))}
        if not any(map(is_training, lists.values())):
            return
        level, rows = found.chain[-1], {file: reading.read_cells(file, self.text_encoding) for file in lists}
        if found.strangers:
            homes = {file: each for each in level.image_folders() for key, file in each.walk() if is_image(key)}
            index = ImageIndex.of(((file, level.named_splits.get(homes[file].name, "")) for file in homes), self.input)
            tables = list(filter(None, (reading.match(file, rows[file], index, {}) for file in lists)))
            for folder in found.strangers if tables else ():
                own = {file.location for file, home in homes.items() if home is folder}
                named = {lists[table.file] for table in tables if not own.isdisjoint(dict(table.rows))}
                folder.is_aside = not named
                if len(named) == 1:
                    level.named_splits[folder.name] = named.pop().replace("trainval", "train")
        if not found.has_splits and any(row.cells[1:] for own in rows.values() for row in reading.at_spaces(own[-1:])):
            for folder in level.image_folders():  # the lists label the images, so their masks are for another task
                folder.is_aside = names.says_annotations(folder.name)

    def amendment(self, layout: InputLayout, root: Tree) -> Amendment | None:
        has_class_folders = isinstance(layout, InSplits | InClasses | TablesBeside)
        if self.depth and not has_class_folders:
            raise UsageError(f"--class_depth is for class folders, and {self.input} is laid out as {layout.name}.")
        if not isinstance(layout, FolderLayout) or not (top := explored(root)).holds_images:
            return None
        found = layout.arrange(top)
        suspects, nested, card = [], "", None
        if not self.by_folders_alone and not (found.doubt and isinstance(layout, InSplits | InClasses)):
            suspects, card = self.suspects(top), self.card(top)
            nested = found.nesting(layout.is_class) if has_class_folders and not self.depth else ""
            if self.chosen is None and self.offers_columns and not isinstance(layout, ClassFiles):
                has_labels = isinstance(layout, TablesBeside) or any(map(found.gives_classes, found.areas))
                self._refuse_annotations(top, suspects, has_labels)
        lists = list(filter(self.takes, finding.search(top).candidates)) if nested else []
        if nested and not (lists or isinstance(layout, TablesBeside)):
            raise self._which_level(nested)
        if not (suspects or nested or card or self.depth not in (None, 1)):
            return None
        return functools.partial(self._amend, card, has_class_folders, nested, lists, suspects)

    def _refuse_annotations(self, top: Explored, suspects: Sequence[FileRef], has_labels: bool) -> None:
        """Stops at files that name no image but by their own name or order, if they may be all the labels there are."""
        found = finding.search(top)
        closed = [] if has_labels else [file for file in found.candidates if finding.is_matlab(file)]
        files = [*found.of_single_images(), *(file for file in closed if file not in suspects)]
        starts = {file: text_files.start_of(file) for file in files}
        foreign = [file for file in files if recognising.foreign_format(file.name, starts[file])]
        # Captions and a sample's JSON are for `--target` and `--columns`, and the summary names them.
        others = [
            file
            for file in files
            if evidence.has_boxes(file) or not (are_words(starts[file]) or file.name.endswith(".json"))
        ]
        if unread := foreign or ([] if has_labels else others):
            self.refuse({unread[0]: evidence.describe(unread[0])}, suspects)

    def _amend(
        self,
        card: FileRef | None,
        has_class_folders: bool,
        nested: str,
        lists: Sequence[FileRef],
        suspects: Sequence[FileRef],
        listed: Sequence[Item],
    ) -> Iterator[Item]:
        samples = [item for item in listed if isinstance(item, Sample)]
        tables, doubts = self.read(suspects, listed, samples)
        stated = splits.stated_in(tables) or self._in_card(card, samples)
        folders = {each.location: path for each in samples if has_class_folders and (path := _folders_of(each))}
        nested = nested if nested and nested.split("/")[-2] in {path[0] for path in folders.values()} else ""
        labels = {each.location: each.classes[:1] for each in samples if each.classes and tables}
        depth, read, choices = self.depth, {*stated}, {}
        examples: dict[str, str] = {}  # an image in the folder that each label of a table stands for
        for table in tables:
            if found := _level_by_labels(table, folders):
                depth = depth or found[0]
                examples |= {label: image for image, label in table.column(found[1]).items() if image in folders}
                read |= {table.file} if nested or not table.header else set()
            elif not (further := evidence.values_in(table)):
                doubts |= {} if table.file in stated else evidence.partial_list(table, len(samples))
            elif not (table.header or _level_by_labels(table, labels)):
                values = some_of(sorted({repr(cell[:40]) for cell in table.column(further[0]).values()}), 3)
                doubts[table.file] = f"{table.file.location} gives the images values such as {values}."
                choices = {"take them for the labels": {"label_column": str(further[0] + 1)}}
        splits.refuse_folds(stated)
        self.refuse(doubts, suspects, choices)
        for file in lists if nested else ():
            if level := self._level_by_names(file, folders):
                depth = depth or level
                read.add(file)
        if nested and not depth:
            raise self._which_level(nested)
        rest = list(evidence.others(listed, {file.location for file in read}))
        if depth and depth != 1:
            yield understood(f"The classes are the {'deepest folders' if depth == LEAF else f'folders {depth} deep'}.")
            relabelled = list(_at_depth(samples, folders, depth))
            rest += (item for item in relabelled if not isinstance(item, Sample))
            samples = [item for item in relabelled if isinstance(item, Sample)]
        if renamed := _as_folders_call_them(samples, folders, examples):
            samples = [
                each._replace(classes=renamed.get(each.classes, each.classes)) if each.location not in folders else each
                for each in samples
            ]
            rest = [item for item in rest if item != ClassStats(are_ids=True)]
        yield from rest
        yield from splits.divide(samples, stated, self.split_values) if stated else samples

    def card(self, top: Explored) -> FileRef | None:
        """Gives Hugging Face's README, if it says which files are in which split."""
        cards = (file for key, file in top.files if key == hugging_face.CARD and self.takes(file))
        return next((file for file in cards if "data_files" in text_files.start_of(file)), None)

    def _in_card(self, card: FileRef | None, samples: Sequence[Sample]) -> splits.Stated:
        if not card:
            return {}
        start = card.location.removesuffix(card.name)
        keys = [sample.location.removeprefix(start) for sample in samples]
        stated = hugging_face.splits_in_card(card, keys, self.text_encoding)
        return {card: {start + key: split_called(name) for key, name in stated.items()}} if stated else {}

    def _level_by_names(self, file: FileRef, folders: Folders) -> Depth | None:
        """Gives the deepest level all of whose folders a list of classes names."""
        cells: set[str] = set()
        with suppress(ShardsmithError):  # it is about something else
            rows = reading.read_cells(file, self.text_encoding) if file.size <= _LARGEST_CLASS_LIST else []
            cells = {clean_name(cell) for row in (*rows, *reading.at_spaces(rows)) for cell in row.cells}
        paths = set(folders.values())
        for depth in reversed(_depths(folders)):
            if not any(cells.isdisjoint(endings_of("/".join(_cut(path, depth)))) for path in paths):
                return depth
        return None

    def _which_level(self, nested: str) -> Undecided:
        return Undecided.between(
            f"{self.input} has folders in folders, such as {nested}/, and those of any depth could be the classes.",
            {"take the deepest folders": {"class_depth": LEAF}, "take the outer folders": {"class_depth": "1"}},
        )


def _folders_of(sample: Sample) -> tuple[str, ...]:
    """Gives nothing if its class is not one of its folders."""
    steps = sample.key.split("/")[bool(sample.split) : -1]
    return (
        tuple(steps[steps.index(sample.classes[0]) :])
        if len(sample.classes) == 1 and sample.classes[0] in steps
        else ()
    )


def _as_folders_call_them(
    samples: Sequence[Sample], folders: Folders, examples: Mapping[str, str]
) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Where a table labels one split by number, and another has class folders, gives the class of each number."""
    labels = {each.classes for each in samples if each.location not in folders} - {()}
    classes = {each.location: each.classes for each in samples if labels and each.location in folders}
    named: dict[tuple[str, ...], tuple[str, ...]] = {
        (str(int(own[0])),): own for own in set(classes.values()) if own[0].isdecimal()
    }
    named |= {(label,): classes[image] for label, image in examples.items() if image in classes}
    return {label: named[label] for label in labels if named.get(label, label) != label}


def _depths(folders: Folders) -> list[Depth]:
    lengths = set(map(len, folders.values()))
    return [*range(1, min(lengths, default=0) + 1), *([LEAF] if max(lengths, default=0) > 1 else [])]


def _cut(path: tuple[str, ...], depth: Depth) -> tuple[str, ...]:
    return path[:depth] if isinstance(depth, int) else path


def _level_by_labels(table: SideTable, folders: Folders) -> tuple[Depth, int] | None:
    """Gives a level whose folders match the values of a column one for one, and the first such column."""
    for at in table.further() if folders else ():
        labelled = {(folders[image], cell) for image, cell in table.column(at).items() if image in folders}
        for depth in _depths(folders) if at != splits.split_column(table) else ():
            pairs = {(_cut(path, depth)[-1:] if depth != LEAF else path, cell) for path, cell in labelled}
            if len(pairs) == len(dict(pairs)) == len({cell for _, cell in pairs}) > 0:
                return depth, at
    return None


def _at_depth(samples: Sequence[Sample], folders: Folders, depth: Depth) -> Iterator[Sample | Rejection]:
    """Folders of one name and depth are one class. Each deepest folder is its own, called by its path if need be."""
    uses = Counter(path[-1] for path in set(folders.values()))
    for sample in samples:
        if not (path := folders.get(sample.location)):
            yield sample
        elif not isinstance(depth, int):
            yield sample._replace(classes=(path[-1] if uses[path[-1]] == 1 else "/".join(path),))
        elif depth <= len(path):
            yield sample._replace(classes=(path[depth - 1],))
        else:
            yield Rejection(sample.location, "no_class", f"it lies in no folder {depth} deep", sample.split)
