"""Tuples of images as Examples of float planes: one folder and one float list for each key."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from shardsmith import images
from shardsmith.core import encoding
from shardsmith.core.samples import Record, Rejection, Sample
from shardsmith.dataset.schema import Field, Schema
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.flags import SPLIT_ALIASES
from shardsmith.formats import wire
from shardsmith.jobs.job import Job
from shardsmith.sources import pairing
from shardsmith.storage import FileRef
from shardsmith.storage.trees import Tree

EXTENSIONS = images.EXTENSIONS | {"exr"}
_SPLITS = SPLIT_ALIASES | {"validate": "validation"}
_VOTERS = 9

Size = tuple[int, int]


def plane_count(key: str) -> int:
    return 1 if key.startswith("depth") else 3


def schema(keys: Sequence[str], size: Size) -> Schema:
    return Schema({key: Field(key, "float32", (plane_count(key), *size)) for key in keys})


def record_bytes(keys: Sequence[str], size: Size) -> int:
    return sum(4 * plane_count(key) * size[0] * size[1] for key in keys)


def find_splits(root: Tree, keys: Sequence[str], path: str) -> dict[str, tuple[int, Mapping[str, Tree]]]:
    """For each split, how deep the keys' folders lie, and those folders."""
    _, folders = root.children()
    names = [name for name in folders if name.lower() in _SPLITS]
    if not names or any(key in folders for key in keys):
        return {"train": (1, _key_folders(folders, keys, path))}
    splits = {
        _SPLITS[name.lower()]: (2, _key_folders(folders[name].children()[1], keys, f"{path}/{name}")) for name in names
    }
    if len(splits) < len(names):
        raise ShardsmithError(f"{path} has two folders for one split ({', '.join(names)}). Merge or move them.")
    return dict(splits)


def _key_folders(folders: Mapping[str, Tree], keys: Sequence[str], path: str) -> Mapping[str, Tree]:
    if missing := [key for key in keys if key not in folders]:
        found = f"It has {', '.join(list(folders)[:12])}" if folders else "It has no folders"
        raise ShardsmithError(f"{path} has no folder {', '.join(missing)}. {found}: check --input and --keys.")
    return {key: folders[key] for key in keys}


def usual_size(samples: Sequence[Sample], job: Job) -> Size:
    """The commonest size in a few tuples from all over the input. Readers need one size for all records."""
    from shardsmith.images import planes

    def sizes(_: Sample, contents: Sequence[bytes]) -> list[Size]:
        found = []
        for data in contents:
            with suppress(Unusable):
                found.append(planes.read_size(data, job.max_pixels))
        return found

    step = max(1, len(samples) // _VOTERS)
    for first in range(step):  # further rounds only if nothing could be read
        votes = encoding.map_samples(sizes, samples[first::step], 1, job.max_file_bytes)
        if counts := Counter(size for vote in votes if not isinstance(vote, Rejection) for size in vote):
            return counts.most_common(1)[0][0]
    return 0, 0  # every tuple is going to be rejected, each for its own reason


@contextmanager
def _blaming(file: FileRef) -> Iterator[None]:
    try:
        yield
    except Unusable as fault:
        raise Unusable(fault.reason, fault.detail, file.location) from None


def encode(sample: Sample, contents: Sequence[bytes], keys: Sequence[str], size: Size | None, job: Job) -> Record:
    """Every size is checked before anything is decoded. Without `size`, the files need only agree."""
    import numpy as np

    from shardsmith.images import planes

    for file, data in zip(sample.files, contents, strict=True):
        with _blaming(file):
            found = planes.read_size(data, job.max_pixels)
            if found != (size := size or found):
                detail = "it is {}x{} (height by width), and the dataset {}x{}".format(*found, *size)
                raise Unusable("shape_mismatch", detail)
    assert size
    if (needed := record_bytes(keys, size)) > job.max_record_bytes:
        raise Unusable("oversized", f"its record of {needed} bytes is over --max_record_bytes {job.max_record_bytes}")

    features = {}
    tallies: Counter[str] = Counter()
    for key, file, data in zip(keys, sample.files, contents, strict=True):
        with _blaming(file):
            values = planes.read_planes(data, size, plane_count(key))
        if not np.isfinite(values).all():
            tallies.update(nan_values=int(np.isnan(values).sum()), infinite_values=int(np.isinf(values).sum()))
        features[key] = wire.float_list(values)
    return Record(wire.example(features), sample, facts=+tallies, tallies=+tallies)


def list_split(
    job: Job, split: str, depth: int, folders: Mapping[str, Tree], by_position: bool
) -> tuple[list[Sample], list[Rejection], int]:
    """The whole tuples in order, the broken ones, and the number of files that are not images."""
    listed = {key: pairing.list_images(tree, depth, EXTENSIONS) for key, tree in folders.items()}
    entries = {key: found for key, (found, _) in listed.items()}
    matches = pairing.by_position(entries, job.input) if by_position else pairing.by_name(entries)
    samples = [Sample(match.name, split, match.refs) for match in matches if match.is_whole]
    rejections = [match.rejection(split) for match in matches if not match.is_whole]
    return samples, rejections, sum(others for _, others in listed.values())
