"""One recording as samples: its frames in time order, labelled, thinned and divided among splits."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith.core.parts import Source
from shardsmith.core.samples import (
    FRAME_LABELS,
    Fact,
    FramePlace,
    Listed,
    Rejection,
    Sample,
    Skipped,
)
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.formats import class_maps
from shardsmith.sources.sequences import frame_labels, recordings
from shardsmith.sources.sequences.frame_labels import Label, LabelRow
from shardsmith.sources.sequences.recordings import Recording, divide
from shardsmith.storage import FileRef
from shardsmith.storage.trees import Input, Tree, is_image

_BYTES_PER_PIXEL = 0.8  # of a JPEG at the default quality
_GAP = 1.5  # times the usual step between frames' numbers


@dataclass(frozen=True, kw_only=True)
class Recordings(Source):
    """It divides among splits by itself, since frames go with their recording."""

    input: Input
    every: int
    fractions: Mapping[str, float] | None
    by_tail: bool
    max_pixels: int

    def pieces(self) -> list[Recording | list[Listed]]:
        path = self.input.path
        found, ignored = recordings.find_recordings(self.input.open(), path)
        if placed := recordings.in_split_folders(found, path):
            if self.fractions:
                raise UsageError(f"{path} has split folders already. Drop --splits.")
            return [*placed, [ignored]]
        if found and self.fractions and not self.by_tail:
            found = recordings.split_whole(found, self.fractions, path)
        return [*found, [ignored]]

    def list_piece(self, piece: Recording | list[Listed]) -> Iterable[Listed]:
        if not isinstance(piece, Recording):
            return piece
        return list_recording(piece, self.every, self.fractions if self.by_tail else None, self.max_pixels)


class _Frame(NamedTuple):
    key: str
    file: FileRef
    place: FramePlace  # before thinning
    label: Label | None  # None if the recording has labels and this frame has not


def list_recording(
    recording: Recording, every: int, tails: Mapping[str, float] | None, max_pixels: int
) -> Iterator[Listed]:
    rows = frame_labels.read_labels(recording.labels) if recording.labels else []
    split = next(divide(len(tails), tails)) if tails else recording.split
    if isinstance(recording.frames, FileRef):
        try:
            frames = _video_frames(recording, recording.frames, rows, max_pixels)
        except Unusable as fault:
            # Rejected when written, like any damaged file, so that a run with nothing else can name it.
            place = FramePlace(0, 0, fault=(fault.reason, fault.detail))
            yield Sample(recording.name, split, (recording.frames,), (), place, recording.name)
            return
    else:
        frames = yield from _folder_frames(recording, recording.frames, rows, split)

    kept = [frame for frame in frames if frame.place.slot % every == 0]
    yield Skipped(len(frames) - len(kept), split)
    splits = list(divide(len(kept), tails)) if tails else [split] * len(kept)
    width = len(rows[0].label) if rows else 0
    yield Fact(FRAME_LABELS + recording.name, (recording.labels or recording.location, width, sorted(set(splits))))
    for (key, file, place, label), own_split in zip(kept, splits, strict=True):
        if label is None:
            detail = f"{recording.labels} has no row for frame {place.number}"
            yield Rejection(file.location, "no_label", detail, own_split)
        else:
            classes = (class_maps.class_name(label),) if label else ()
            yield Sample(key, own_split, (file,), classes, place._replace(slot=place.slot // every), recording.name)


def _video_frames(recording: Recording, file: FileRef, rows: Sequence[LabelRow], max_pixels: int) -> list[_Frame]:
    from shardsmith.formats import video

    frames, (height, width) = video.list_frames(file, max_pixels)
    labels = frame_labels.match_video(recording.labels, rows, file.path, len(frames)) if recording.labels else None
    size = max(1, int(height * width * _BYTES_PER_PIXEL))
    return [
        _Frame(
            f"{recording.name}#{number}",
            file,
            FramePlace(number, number, size, timestamp),
            () if labels is None else labels.get(number),
        )
        for number, timestamp in frames
    ]


def _folder_frames(
    recording: Recording, folder: Tree, rows: Sequence[LabelRow], split: str
) -> Generator[Rejection, None, list[_Frame]]:
    files: dict[str, tuple[str, FileRef]] = {}
    for key, file in folder.children()[0]:
        if is_image(key) and (other := files.setdefault(frame_labels.stem(key), (key, file))[1]) != file:
            raise _same_number(recording, other.name, file.name)
    numbers = number_frames(recording, list(files))
    for name in sorted(files.keys() - numbers.keys()):
        yield Rejection(files[name][1].location, "no_number", "it is not numbered like the other frames", split)

    labels: Mapping[str, Label] = dict.fromkeys(numbers, ())
    if recording.labels:
        labels, spare = frame_labels.match_files(recording.labels, rows, numbers)
        for row in spare:
            if frame_labels.stem(row.frame) not in files:
                detail = f"line {row.line} labels frame {row.frame}, which is not there"
                yield Rejection(recording.labels, "missing", detail, split)
    places = zip(numbers.items(), slots(list(numbers.values())), strict=True)
    return [_Frame(*files[name], FramePlace(slot, number), labels.get(name)) for (name, number), slot in places]


def number_frames(recording: Recording, stems: Sequence[str]) -> dict[str, int]:
    """Each frame's number, in order, leaving out names that have more or fewer numbers in them than most.

    Of several numbers in a name, the frame's is the first that always rises. Failing that, frames count from 0.
    """
    found = {stem: tuple(map(int, re.findall("[0-9]+", stem))) for stem in stems}
    counts = Counter(len(numbers) for numbers in found.values() if numbers)
    usual = min(counts, key=lambda count: (-counts[count], count), default=0)
    ordered = sorted((numbers, stem) for stem, numbers in found.items() if len(numbers) == usual)
    for (numbers, stem), (next_numbers, next_stem) in itertools.pairwise(ordered):
        if numbers and numbers == next_numbers:
            raise _same_number(recording, stem, next_stem)
    columns = zip(*(numbers for numbers, _ in ordered), strict=True)
    rising = (column for column in columns if column[-1] < 1 << 63 and all(map(int.__lt__, column, column[1:])))
    if len(ordered) == 1 and usual:  # every number rises; the last is the likeliest
        return {ordered[0][1]: ordered[0][0][-1] % (1 << 63)}
    return dict(zip((stem for _, stem in ordered), next(rising, range(len(ordered))), strict=True))


def _same_number(recording: Recording, first: str, second: str) -> ShardsmithError:
    return ShardsmithError(
        f"{first} and {second} in {recording.location} have the same frame number. Give each recording a folder "
        "of its own, or choose one with a glob."
    )


def slots(numbers: Sequence[int]) -> list[int]:
    """Counts frames from 0, skipping over gaps. Numbers may go up in any step, even a jittery one as times do."""
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    usual = 1 if 1 in steps or not steps else statistics.median_low(steps)
    return [0, *itertools.accumulate(max(2, round(step / usual)) if step > _GAP * usual else 1 for step in steps)]
