"""Finding the recordings in an input, each with its labels' file and its split."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.hashing import stable_hash
from shardsmith.common.names import SPLIT_ALIASES, split_order
from shardsmith.common.threads import ordered_map
from shardsmith.core.samples import Ignored
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.storage import FileRef
from shardsmith.storage.trees import Folder, Tree, is_hidden, is_image

logger = logging.getLogger(__name__)

_VIDEO = frozenset(
    "3g2 3gp asf avi f4v flv m2t m2ts m2v m4v mkv mov mp4 mpeg mpg mts mxf ogv qt ts vob webm wmv".split()  # noqa: SIM905
)
_TABLE = frozenset({"csv", "tsv"})


class Recording(NamedTuple):
    name: str  # its path relative to the input; "." for the input's own frames
    location: str
    frames: FileRef | Tree  # a video, or the folder that holds them
    labels: str | None  # the CSV's path
    split: str = ""


def find_recordings(root: Tree, path: str) -> tuple[list[Recording], Ignored]:
    """Every video and every folder with images directly in it, at any depth."""
    recordings, ignored = [], 0
    level = [root]
    while level:
        visits = list(ordered_map(_visit, level, storage.threads_for(path)))
        recordings += [recording for found, _, _ in visits for recording in found]
        ignored += sum(count for _, count, _ in visits)
        level = [tree for _, _, below in visits for tree in below]
    return recordings, Ignored(ignored)


def _visit(tree: Tree) -> tuple[list[Recording], int, list[Tree]]:
    """Keeps no frame's name, so that finding takes little memory however long the recordings are."""
    entries, folders = tree.children()
    videos = [(key, file) for key, file in entries if is_image(key, _VIDEO)]
    frames = [(key, file) for key, file in entries if is_image(key)]
    ignored = len(entries) - len(videos) - len(frames)
    ignored += sum(1 for name, folder in folders.items() if is_hidden(name) for _ in folder.walk())
    below = [folder for name, folder in folders.items() if not is_hidden(name) and not _loops(folder)]
    if not videos and not frames:
        return [], ignored, below

    key, file = (frames or videos)[0]
    if file.member:
        raise UsageError(f"{file.path} is an archive, and recordings are not read from archives. Unpack it.")
    location = file.path.rpartition("/")[0] or "/"
    # A glob such as *.mp4 leaves the labels out, so look at the folder itself.
    beside = [file for _, file in entries] if isinstance(tree, Folder) else storage.list_folder(location)[0]
    labels = _assign_labels(location, [file.name for file in beside], bool(frames))
    recordings = [Recording(key, file.path, file, labels.get(file.name)) for key, file in videos]
    if frames:
        recordings.append(Recording(key.rpartition("/")[0] or ".", location, tree, labels.get("")))
    return recordings, ignored, below


def _loops(tree: Tree) -> bool:
    """Whether this is a link to a folder that it is itself inside."""
    if not isinstance(tree, Folder):
        return False
    *above, _ = steps = tree.key.split("/")
    path = storage.join(tree.root, *steps)
    return any(storage.same_folder(path, storage.join(tree.root, *above[:depth])) for depth in range(len(steps)))


def _assign_labels(folder: str, names: Sequence[str], has_frames: bool) -> dict[str, str]:
    """The path of each video's CSV by the video's name, and under "" that of the folder's frames."""
    videos = [name for name in names if is_image(name, _VIDEO)]
    tables = {_stem(name): name for name in names if is_image(name, _TABLE)}
    assigned = {video: table for video in videos if (table := tables.get(video.lower()) or tables.get(_stem(video)))}
    spare = sorted({name for name in names if is_image(name, _TABLE)} - set(assigned.values()))
    owner = "" if has_frames else videos[0] if len(videos) == 1 and not assigned else None
    if spare and owner is not None:
        chosen = spare if len(spare) == 1 else [name for name in spare if _stem(name) == "labels"]
        if len(chosen) != 1:
            raise ShardsmithError(f"{folder} has both {spare[0]} and {spare[1]}. Call the labels labels.csv.")
        assigned[owner] = chosen[0]
    elif spare and len(assigned) < len(videos):
        logger.warning("%s is not used: a video's labels must be named after it.", storage.join(folder, spare[0]))
    return {owner: storage.join(folder, name) for owner, name in assigned.items()}


def _stem(name: str) -> str:
    return name.rpartition(".")[0].lower()


def in_split_folders(recordings: Sequence[Recording], path: str) -> list[Recording] | None:
    """With the splits that `train/`, `validation/` and `test/` say, or None if the input has no such folders."""
    splits = [SPLIT_ALIASES.get(recording.name.partition("/")[0].lower()) for recording in recordings]
    if all(splits):
        return [recording._replace(split=str(split)) for recording, split in zip(recordings, splits, strict=True)]
    for recording, split in zip(recordings, splits, strict=True):
        if split and "/" in recording.name:
            raise ShardsmithError(
                f"{path} holds {recording.name}, which is in a split's folder, and "
                f"{recordings[splits.index(None)].name}, which is not. Move one of them."
            )
    return None


def divide(count: int, fractions: Mapping[str, float]) -> Iterator[str]:
    """The split of each of `count` things in a row, train first. Each split gets one if there are enough."""
    splits = sorted(fractions, key=split_order)
    least = int(count >= len(splits))
    start, share = 0, 0.0
    for later, split in zip(range(len(splits) - 1, -1, -1), splits, strict=True):
        share += fractions[split]
        end = min(max(round(count * share), start + least), count - later * least) if later else count
        yield from [split] * (end - start)
        start = end


def split_whole(recordings: Sequence[Recording], fractions: Mapping[str, float], path: str) -> list[Recording]:
    """By rank, not by each name's hash alone: with a handful of recordings that often leaves a split empty."""
    if len(recordings) < len(fractions):
        raise UsageError(
            f"--splits names {len(fractions)} splits, but {path} has only {len(recordings)} to divide: a "
            "recording goes whole into one split. Add --split_by tail to cut each recording instead."
        )
    ranked = sorted(recordings, key=lambda recording: stable_hash("split", recording.name))
    splits = divide(len(ranked), fractions)
    return [recording._replace(split=split) for recording, split in zip(ranked, splits, strict=True)]
