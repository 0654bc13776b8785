"""Lists one recording as samples: its frames in time order, labelled, thinned and divided among splits."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith.core.parts import Source
from shardsmith.core.splitting import in_turn
from shardsmith.core.statistics import FrameLabels, RecordingStats, understood
from shardsmith.errors import Unusable, UsageError
from shardsmith.formats import class_maps
from shardsmith.samples import FramePlace, Ignored, Listed, Rejection, Sample, Skipped, Statistic
from shardsmith.sources.folders.explored import Explored, explored
from shardsmith.sources.sequences import frame_labels, frame_numbers, recordings
from shardsmith.sources.sequences.frame_labels import Label, LabelRow
from shardsmith.sources.sequences.recordings import Recording
from shardsmith.sources.side_files import evidence, finding
from shardsmith.sources.side_files.evidence import SideFiles
from shardsmith.storage import FileRef
from shardsmith.trees import Input, Tree, is_image

_BYTES_PER_PIXEL = 0.8  # of a JPEG at the default quality


@dataclass(frozen=True, kw_only=True)
class Recordings(Source):
    """Lists the frames of an input's recordings, each in the group of its recording."""

    input: Input
    side_files: SideFiles
    every: int
    tails: Mapping[str, float] | None  # the fractions into which each recording is cut
    max_pixels: int
    text_encoding: str | None

    def pieces(self) -> list[Recording | list[Listed]]:
        path = self.input.path
        found, ignored = recordings.find_recordings(root := self.input.open(), path)
        found, classes = recordings.in_class_folders(recordings.in_split_folders(found, path) or found)
        found, others = self._as_listed(explored(root), found, ignored)
        if self.tails and any(each.split for each in found):
            raise UsageError(f"{path} has split folders or lists already. Drop --split_by tail.")
        said = [understood(recordings.describe(found))] if found else []
        if classes:
            numbered = ", ".join(f"{name} is {number}" for number, name in enumerate(classes))
            said.append(understood(f"The videos' folders are their labels: {numbered}."))
        return [*found, [*others, *said]]

    def _as_listed(
        self, root: Explored, found: Sequence[Recording], ignored: Sequence[Ignored]
    ) -> tuple[list[Recording], list[Listed]]:
        """Gives the recordings the splits of any lists that name them."""
        labels = {each.labels for each in found}
        files = [file for file in finding.search(root).candidates if finding.speaks_of_splits(file)]
        if not (files := [file for file in files if self.side_files.takes(file) and file.location not in labels]):
            return list(found), list(ignored)
        by_location = {each.location: each for each in found}
        whole = [Sample(each.name, each.split, (FileRef(each.location, 0, 0),)) for each in found]
        listed = list(self.side_files.amend(files, False, [*whole, *(Ignored(0, "", file.location) for file in files)]))
        placed = [by_location[item.location]._replace(split=item.split) for item in listed if isinstance(item, Sample)]
        read = {file.location for file in files} - {item.path for item in listed if isinstance(item, Ignored)}
        return placed, [
            *evidence.others(ignored, read),
            *(item for item in listed if isinstance(item, Skipped | Statistic)),
        ]

    def list_piece(self, piece: Recording | list[Listed]) -> Iterable[Listed]:
        if not isinstance(piece, Recording):
            return piece
        names, rows = frame_labels.read_labels(piece.labels, self.text_encoding) if piece.labels else ((), [])
        frames = list_recording(piece, rows, self.every, self.tails, self.max_pixels)
        return itertools.chain([RecordingStats(headers={piece.labels or "": names})], frames) if names else frames


class _ListedFrame(NamedTuple):
    key: str
    file: FileRef
    place: FramePlace  # before thinning
    label: Label | None  # None if the recording has labels and this frame has not


def list_recording(
    recording: Recording, rows: Sequence[LabelRow], every: int, tails: Mapping[str, float] | None, max_pixels: int
) -> Iterator[Listed]:
    split = next(in_turn(len(tails), tails)) if tails else recording.split
    if isinstance(recording.frames, FileRef):
        try:
            frames = _video_frames(recording, recording.frames, rows, max_pixels)
        except Unusable as fault:
            # Rejected when written, like any damaged file, so that a run with nothing else can name it.
            place = FramePlace(0, 0, fault=(fault.reason, fault.detail))
            yield Sample(recording.name, split, (recording.frames,), group=recording.name, annotation=place)
            return
    else:
        frames = yield from _folder_frames(recording, recording.frames, rows, split)

    kept = [frame for frame in frames if frame.place.slot % every == 0]
    yield Skipped(len(frames) - len(kept), split)
    splits = list(in_turn(len(kept), tails)) if tails else [split] * len(kept)
    width = len(rows[0].label) if rows else len(recording.label)
    yield RecordingStats(
        {recording.name: FrameLabels(recording.labels or recording.location, width, sorted(set(splits)))}
    )
    labelled = [frame.key for frame in kept if frame.label is not None]
    middle = labelled[len(labelled) // 2] if labelled else None
    for (key, file, place, label), own_split in zip(kept, splits, strict=True):
        if label is None:
            detail = f"{recording.labels} has no row for frame {place.number}"
            yield Rejection(file.location, "no_label", detail, own_split)
        else:
            classes = (class_maps.class_name(label),) if label else ()
            place = place._replace(slot=place.slot // every, is_middle=key == middle)
            yield Sample(key, own_split, (file,), classes, group=recording.name, annotation=place)


def _video_frames(recording: Recording, file: FileRef, rows: Sequence[LabelRow], max_pixels: int) -> list[_ListedFrame]:
    from shardsmith.formats import video

    frames, (height, width) = video.list_frames(file, max_pixels)
    labels = frame_labels.match_video(recording.labels, rows, file.path, len(frames)) if recording.labels else None
    size = max(1, int(height * width * _BYTES_PER_PIXEL))
    return [
        _ListedFrame(
            f"{recording.name}#{number}",
            file,
            FramePlace(number, number, size, timestamp),
            recording.label if labels is None else labels.get(number),
        )
        for number, timestamp in frames
    ]


def _folder_frames(
    recording: Recording, folder: Tree, rows: Sequence[LabelRow], split: str
) -> Generator[Rejection, None, list[_ListedFrame]]:
    files: dict[str, tuple[str, FileRef]] = {}
    for key, file in folder.children()[0]:
        if is_image(key) and (other := files.setdefault(frame_labels.stem(key), (key, file))[1]) != file:
            raise frame_numbers.same_number(recording.location, other.name, file.name)
    numbers = frame_numbers.number_frames(recording.location, list(files))
    for name in sorted(files.keys() - numbers.keys()):
        yield Rejection(files[name][1].location, "no_number", "it is not numbered like the other frames", split)

    labels: Mapping[str, Label] = dict.fromkeys(numbers, ())
    if recording.labels:
        labels, spare = frame_labels.match_files(recording.labels, rows, numbers)
        for row in spare:
            if frame_labels.stem(row.frame) not in files:
                detail = f"line {row.line} labels frame {row.frame}, which is not there"
                yield Rejection(recording.labels, "missing", detail, split)
    places = zip(numbers.items(), frame_numbers.slots(list(numbers.values())), strict=True)
    return [_ListedFrame(*files[name], FramePlace(slot, number), labels.get(name)) for (name, number), slot in places]
