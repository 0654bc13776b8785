"""Looks for signs of ImageNet, of Glow's download, of TFRecords and of recordings."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from shardsmith.common.names import natural_key, split_named
from shardsmith.core.unread import kind_of_data
from shardsmith.jobs.glow import Glow
from shardsmith.jobs.guessing import pictures
from shardsmith.jobs.guessing.candidates import Candidate, Odds
from shardsmith.jobs.guessing.input_view import InputView
from shardsmith.jobs.imagenet import ImageNet
from shardsmith.jobs.records import Records
from shardsmith.jobs.sequences import Sequences
from shardsmith.sources.boxes.download import spread
from shardsmith.sources.folders.names import are_series
from shardsmith.sources.glow_folders import find_downloads
from shardsmith.sources.imagenet import layouts, names
from shardsmith.sources.records.files import holds_records, sniff
from shardsmith.sources.sequences.recordings import find_recordings
from shardsmith.storage import FileRef, archives
from shardsmith.trees import is_image

_IMAGENET_CLASSES = 1000
_FILES_SNIFFED = 12
_FIRST_FRAME = re.compile(r"/0*[01]\.\w+\Z")


def imagenet(view: InputView) -> Iterator[Candidate]:
    if not any(names.SYNSET.search(key) or "ILSVRC" in key for key, _ in view.entries):
        return
    download = layouts.ImageNetFiles(archives.NO_INDEXES)
    download.search(view.root, view.path, "")
    places = download.places
    classes = max((len(place.classes) for place in places), default=0)
    is_packed = any(place.archive and "ILSVRC2012" in place.archive.name for place in places)
    # `classification` would leave these without labels, or unopened.
    is_needed = any(names.validation_number(key) for place in places for key, _ in place.loose[:1]) or any(
        archives.is_archive(key) and names.is_synset(archives.stem(file.name)) for key, file in view.entries
    )
    if is_packed or is_needed or classes == _IMAGENET_CLASSES:
        yield Candidate(ImageNet.name, "the files of ImageNet", Odds.CLEAR)
    elif classes:
        yield Candidate(ImageNet.name, "some of ImageNet's classes", Odds.REMOTE, {"allow_partial": True})


def glow(view: InputView) -> Iterator[Candidate]:
    sides = {side for _, side in find_downloads(view.root).values() if side.bit_count() == 1}
    for side in sorted(sides):
        if len(sides) == 1 or view.given.get("res", str(side)) == str(side):
            yield Candidate(Glow.name, f"Glow's images of {side}x{side}", Odds.CLEAR, {"res": str(side), "write": True})


def records(view: InputView) -> Iterator[Candidate]:
    others = [(key, file) for key, file in view.entries if not is_image(key) and ".tfevents." not in key]
    likely = view.data("record file") or [entry for entry in others if kind_of_data(entry[0]) in (None, "archive")]
    if any(holds_records(*sniff(file)) for _, file in spread(likely, _FILES_SNIFFED)):
        is_alone = len(view.images) <= len(likely)
        yield Candidate(Records.name, "TFRecord files", Odds.CLEAR if is_alone else Odds.POSSIBLE)


def recordings(view: InputView) -> Iterator[Candidate]:
    if (videos := view.data("video")) and len(videos) >= len(view.images) / 2:  # each may have a thumbnail
        yield Candidate(Sequences.name, "videos", Odds.CLEAR)
    elif view.images and all(re.search("[0-9]", file.name) for _, file in spread(view.images)):
        yield from _frames(view)


def _frames(view: InputView) -> Iterator[Candidate]:
    """Numbered images are common, so it takes their pictures or their labels to make them frames."""
    folders = defaultdict(list)
    for key, file in sorted(view.images, key=lambda entry: natural_key(entry[0])):
        folders[key.rpartition("/")[0]].append(file)
    has_tables = any(key.rpartition("/")[0] in folders and not file.member for key, file in view.data("table"))
    found = find_recordings(view.tree, view.path)[0] if has_tables else []
    labelled = [each for each in found if each.labels and not split_named(each.name.rpartition("/")[2])]
    if len(labelled) > 1 and all(str(each.labels).endswith("/labels.csv") for each in labelled):
        yield Candidate(Sequences.name, "folders of numbered frames, with tables of their labels", Odds.CLEAR)
    elif are_series([folder.rpartition("/")[2] for folder in folders]) and _are_filmed(folders.values()):
        odds = Odds.CLEAR if labelled else Odds.POSSIBLE
        yield Candidate(Sequences.name, "numbered images that follow one another as frames do", odds)
    elif len({key.rpartition("/")[0] for key, _ in view.images if _FIRST_FRAME.search(key)}) == len(folders) > 1:
        yield Candidate(Sequences.name, "recordings, as the images in each folder count from 0 or 1", Odds.REMOTE)


def _are_filmed(folders: Iterable[Sequence[FileRef]]) -> bool:
    pairs = spread(
        [pair for files in folders for pair in zip(files[::2], files[1::2], strict=False)], pictures.PAIRS + 1
    )
    firsts, seconds = ([pictures.look_at(pair[at]) for pair in pairs] for at in (0, 1))
    return [each.size for each in firsts] == [each.size for each in seconds] and pictures.show_the_same(firsts, seconds)
