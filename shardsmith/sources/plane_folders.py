"""Tuples of images, with one folder for each key."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from shardsmith import images
from shardsmith.common.names import SPLIT_ALIASES
from shardsmith.common.threads import batched
from shardsmith.core import encoding
from shardsmith.core.parts import Limits, Source, Work
from shardsmith.core.samples import PLANE_SIZE, Fact, Ignored, Listed, Rejection, Sample
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.sources import pairing
from shardsmith.storage.trees import Input, Tree

EXTENSIONS = images.EXTENSIONS | {"exr"}
_SPLITS = SPLIT_ALIASES | {"validate": "validation"}
_VOTERS = 9

Size = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class PlaneFolders(Source):
    """A sample's files are in the order of the keys. Its `extra` is the size that its split's images must have."""

    input: Input
    keys: Sequence[str]
    by_position: bool
    size: Size | None
    one_split_only: bool
    max_pixels: int
    limits: Limits

    def pieces(self) -> Iterator[list[Listed]]:
        path = self.input.path
        splits = _find_splits(self.input.open(), self.keys, path)
        if self.one_split_only and len(splits) > 1:
            raise UsageError(f"--single_file holds one split, and {path} has several. Choose one with --split.")
        for split, place in splits.items():
            yield from batched(self._list_split(split, *place), pairing.PIECE)

    def _list_split(self, split: str, depth: int, folders: Mapping[str, Tree]) -> Iterator[Listed]:
        listed = {key: pairing.list_images(tree, depth, EXTENSIONS) for key, tree in folders.items()}
        entries = {key: found for key, (found, _) in listed.items()}
        matches = pairing.by_position(entries, self.input.path) if self.by_position else pairing.by_name(entries)
        samples = [Sample(match.name, split, match.refs) for match in matches if match.is_whole]
        size = self.size or usual_size(samples, self.max_pixels, self.limits)
        yield Fact(PLANE_SIZE + split, size)
        yield Ignored(sum(others for _, others in listed.values()), split)
        yield from (match.rejection(split) for match in matches if not match.is_whole)
        yield from (sample._replace(extra=size) for sample in samples)


def _find_splits(root: Tree, keys: Sequence[str], path: str) -> dict[str, tuple[int, Mapping[str, Tree]]]:
    """For each split, how deep the keys' folders lie, and those folders."""
    _, folders = root.children()
    names = [name for name in folders if name.lower() in _SPLITS]
    if not names or any(key in folders for key in keys):
        return {"": (1, _key_folders(folders, keys, path))}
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


def usual_size(samples: Sequence[Sample], max_pixels: int, limits: Limits) -> Size:
    """The commonest size in a few tuples from all over the input. Readers need one size for all records."""
    from shardsmith.images import planes

    def sizes(_: Sample, contents: Sequence[bytes]) -> list[Size]:
        found = []
        for data in contents:
            with suppress(Unusable):
                found.append(planes.read_size(data, max_pixels))
        return found

    step = max(1, len(samples) // _VOTERS)
    for first in range(step):  # further rounds only if nothing could be read
        votes = encoding.map_samples(sizes, samples[first::step], Work(limits))
        if counts := Counter(size for vote in votes if not isinstance(vote, Rejection) for size in vote):
            return counts.most_common(1)[0][0]
    return 0, 0  # every tuple is going to be rejected, each for its own reason
