"""Asks `classification` how it would read an input, and tries out the flags that it would ask for."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from shardsmith.common.names import some_of
from shardsmith.core.columns import CAPTION
from shardsmith.errors import Undecided, UsageError
from shardsmith.formats import text_files
from shardsmith.jobs.classification import Classification
from shardsmith.jobs.guessing.annotated import source_of
from shardsmith.jobs.guessing.candidates import Candidate, Odds
from shardsmith.jobs.guessing.input_view import InputView
from shardsmith.sources.boxes.download import spread
from shardsmith.sources.captions import are_words, caption_files
from shardsmith.sources.class_files import ClassFiles
from shardsmith.sources.class_folders import FolderLayout, InClasses, InSplits, SplitsInClasses, Unlabelled
from shardsmith.sources.folders.arrangement import Arrangement, arrange
from shardsmith.sources.folders.explored import Explored
from shardsmith.sources.layouts import InputLayout, unless_damaged
from shardsmith.sources.shards import parquet_columns, parquet_rows
from shardsmith.sources.shards.members import MemberReader, some_members
from shardsmith.sources.shards.parquet_images import ParquetImages
from shardsmith.sources.side_files import finding
from shardsmith.trees import Entry, KnownFiles, is_image

_JOB = Classification.name
_BY_FOLDERS = (InSplits, SplitsInClasses, InClasses, Unlabelled)
_CAPTIONS_READ, _TABLES_OFFERED, _COMMANDS_OFFERED = 8, 3, 4


def labels(view: InputView, is_tried: bool) -> Iterator[Candidate]:
    """Unless it `is_tried`, only the layout is asked for, and the side files are not held against the images."""
    try:
        layout = _layout(view, {}, is_tried)
    except Undecided as doubt:
        yield from _captions(view, view.entries, Odds.POSSIBLE)
        yield from itertools.islice(_ways_on(view, doubt, {}), _COMMANDS_OFFERED if is_tried else 0)
        raise
    if isinstance(layout, _BY_FOLDERS):
        yield from _by_folders(view, layout.name) if view.images else _tables(view)
    elif isinstance(layout, ClassFiles) and _lacks_labels(view):
        yield from _captions(view, view.members, Odds.CLEAR)
        if any(key.endswith(".json") for key, _ in view.members):
            yield Candidate(_JOB, "images with further columns in their JSON", Odds.POSSIBLE, {"columns": "all"})
        sees = f"images without labels in the layout {layout.name}"
        yield Candidate(_JOB, sees, Odds.POSSIBLE, explains_folders=False)
    elif isinstance(layout, ParquetImages):
        yield from _parquet(view, layout)
    elif layout.name:  # or a flag asks for a table that is not there
        yield Candidate(_JOB, f"labelled images in the layout {layout.name}", Odds.CLEAR)


def _parquet(view: InputView, layout: ParquetImages) -> Iterator[Candidate]:
    """Leaves the choice to another job or to the user, if the images have other columns and no labels."""
    file = parquet_rows.first_file(view.root)
    columns = parquet_columns.find_columns(file, layout.options) if file else None
    if not columns or columns.label or _reads_columns(view) or not (columns.plain or columns.unread):
        yield Candidate(_JOB, f"labelled images in the layout {layout.name}", Odds.CLEAR)
        return
    if len(texts := [name for name in columns.plain if name.lower() in (CAPTION, "text")]) == 1:
        yield Candidate(_JOB, f"captions in the column {texts[0]!r}", Odds.CLEAR, {"target": texts[0]})
    sees = f"images without labels, beside the columns {some_of([*map(repr, (*columns.unread, *columns.plain))])}"
    yield Candidate(_JOB, sees, Odds.POSSIBLE, {"label_column": "none", "columns": "all"}, explains_folders=False)


def _layout(view: InputView, flags: Mapping[str, str], is_tried: bool = False) -> InputLayout:
    source = source_of(view.job(Classification, **flags))
    root = source.input.open() if "input" in flags else Explored(view.root, view.path) if flags else view.root
    place, pieces = source.choose(root)
    if is_tried and isinstance(layout := source.layouts[place], FolderLayout):
        if source.side_files and source.side_files.amendment(layout, root) and not view.is_small:
            next(iter(pieces or layout.pieces(root)), None)  # the job itself will hold the side files against them all
        else:
            next(source.pieces_in(root, place, pieces), None)
    return source.layouts[place]


def _ways_on(view: InputView, doubt: Undecided, given: Mapping[str, str], said: str = "") -> Iterator[Candidate]:
    """Yields the choices that the job gets on with, each with any further flags that it then asks for."""
    for does, more in doubt.choices.items():
        flags, doing = {**given, **more}, f"{said}{does}"
        if flags == given or more.keys() & view.given.keys() - {"side_files"}:
            continue
        with unless_damaged():
            try:
                _layout(view, flags, is_tried=True)
            except Undecided as further:
                yield from _ways_on(view, further, flags, f"{doing}, and ")
            else:
                found = arrange(view.root)
                are_classes = not found.strangers and any(map(found.gives_classes, found.areas))
                sees = f"images to classify, if you {doing}"
                yield Candidate(_JOB, sees, Odds.POSSIBLE, flags, False, takes_folders_for_classes=are_classes)


def _by_folders(view: InputView, layout: str) -> Iterator[Candidate]:
    found = arrange(view.root)
    has_classes = any(map(found.gives_classes, found.areas))
    sees = f"{_classes_in(found)} in the layout {layout}"
    odds = Odds.POSSIBLE if has_classes else Odds.CLEAR
    rivals = [] if _reads_columns(view) else list(_captions(view, view.entries, odds))
    if not (has_classes or _reads_columns(view) or "side_files" in view.given):
        read = finding.search(view.root).suspects
        with suppress(UsageError):  # a table may describe the images and give no labels, as one of captions does
            if read and not isinstance(described := _layout(view, {"columns": "all"}), _BY_FOLDERS):
                read, columns = [], f"images with further columns in the layout {described.name}"
                rivals.append(Candidate(_JOB, columns, Odds.POSSIBLE, {"columns": "all"}))
        if unread := [key for key, file in view.data() if file not in read]:
            yield from rivals
            yield Candidate(
                _JOB, f"{sees}, which would leave files such as {unread[0]} unread", Odds.POSSIBLE, {}, False
            )
            return
    yield from rivals
    yield Candidate(
        _JOB, sees, Odds.POSSIBLE if rivals else Odds.PLAIN, {}, has_classes, takes_folders_for_classes=has_classes
    )


def _tables(view: InputView) -> Iterator[Candidate]:
    for key, file in view.data("table")[:_TABLES_OFFERED]:
        if not file.member:
            yield Candidate(_JOB, f"the table {key}, which may give labels", Odds.POSSIBLE, {"input": file.path})


def _classes_in(found: Arrangement) -> str:
    area = next((area for area in found.areas if area.has_classes), None)
    if not area:
        return "images without labels"
    if found.nesting():
        return "folders in folders, with side files or flags to say which are the classes"
    first = [folder.name for folder in area.inner.image_folders(3)]
    return f"a folder for each class (such as {some_of(first)})"


def _reads_columns(view: InputView) -> bool:
    return "target" in view.given or "columns" in view.given


def _lacks_labels(view: InputView) -> bool:
    """Says whether the input is tars whose images have no labels."""
    is_open = view.members and not _reads_columns(view) and "label_column" not in view.given
    return bool(is_open) and not MemberReader().find_label(some_members(KnownFiles(view.members)))


def _captions(view: InputView, entries: Sequence[Entry], odds: Odds) -> Iterator[Candidate]:
    images = [file.location for key, file in entries if is_image(key)]
    texts = list(caption_files(images, (file for _, file in entries)).values())
    if 2 * len(texts) > len(images):
        is_sure = are_words("".join(map(text_files.start_of, spread(texts, _CAPTIONS_READ))))
        yield Candidate(
            _JOB,
            "captions in text files beside the images" if is_sure else "text files, which may be captions",
            odds if is_sure else Odds.POSSIBLE,
            {"target": CAPTION},
            explains_folders=False,
        )
