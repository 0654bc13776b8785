"""Finds the image that a name in an annotation, a list or a table means. Every job that has a listing asks here."""

import functools
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from shardsmith import trees
from shardsmith.common.alerts import warn
from shardsmith.common.names import split_in_name
from shardsmith.common.text import counted, without_secrets
from shardsmith.errors import Unusable
from shardsmith.samples import Ignored, Listed, Skipped
from shardsmith.storage import FileRef
from shardsmith.trees import Entry

# Folders that tell annotations from images, and not one sample from another.
_ROLE = re.compile(r"annotations?|annots|anns|labels?|xmls?|(jpeg)?images?|imgs?", re.IGNORECASE)

_FROM_OUTSIDE = re.compile(r"(\.\.|\w+:)?[/\\]")  # the start of a path that does not begin in the input
_MOST_STEPS = 64  # of a path's end that are tried, or a name of very many would take quadratic memory
_MOST_NAMESAKES = 100  # that are told apart by their folders and splits
Found = dict[Any, str | Unusable]  # the key of the image that each annotation means, or why it has none


def clean_name(name: str) -> str:
    """Gives the name forward slashes, and drops the steps that say nothing of where the file is now."""
    if "/" not in name and "\\" not in name and len(name := name.strip()) > 2:
        return name
    return "/".join(
        step for step in without_secrets(name).strip().replace("\\", "/").split("/") if step not in ("", ".", "..")
    )


def stem(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return folder + slash + (base.rpartition(".")[0] or base)


def without_roles(name: str) -> str:
    """Gives `train/a` for both `train/images/a` and `Annotations/train/a`."""
    *folders, base = name.split("/")
    return "/".join([*(folder for folder in folders if not _ROLE.fullmatch(folder)), base])


def _folded(name: str) -> str:
    """Spells the name as Windows and macOS compare names."""
    return unicodedata.normalize("NFC", name).casefold()


def endings_of(name: str) -> list[str]:
    """Gives `a/b/c`, `b/c` and `c`."""
    steps = name.rsplit("/", _MOST_STEPS)
    return ["/".join(steps[start:]) for start in range(len(steps))]


@functools.lru_cache(maxsize=1 << 12)
def _split_of_folder(folder: str) -> str:
    return next(filter(None, map(split_in_name, folder.split("/")[::-1])), "")


def split_of(key: str) -> str:
    """Gives the split that the innermost of a file's folders speaks of, if any does."""
    return _split_of_folder(key.rpartition("/")[0])


class _Names:
    """Finds keys by the ends of their names, in a time that does not grow with the number of namesakes."""

    def __init__(self, named_keys: Iterable[tuple[str, str]]) -> None:
        self.whole: dict[str, list[str]] = defaultdict(list)
        for name, key in named_keys:
            self.whole[_folded(name)].append(key)
        self._tails: dict[int, dict[str, list[str]]] = {}  # by their number of steps, each made when it is needed

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {name.rpartition("/")[0] for name in self.whole}

    def _ending_with(self, tail: str) -> Sequence[str]:
        if (steps := tail.count("/") + 1) not in self._tails:
            tails = defaultdict[str, list[str]](list)
            for name, keys in self.whole.items():
                if len(parts := name.rsplit("/", steps)) > steps:
                    tails["/".join(parts[1:])] += keys
            self._tails[steps] = tails
        return self._tails[steps].get(tail, ())

    def count(self, base: str) -> int:
        return len(self.whole.get(_folded(base), ())) + len(self._ending_with(_folded(base)))

    def closest(self, name: str) -> Sequence[str]:
        """Takes the same path, else those that end with it, else the longest with which it ends."""
        whole = _folded(name)
        keys = self.whole.get(whole) or self._ending_with(whole)
        for longer, shorter in itertools.pairwise(() if keys else endings_of(whole)):
            if keys or ("/" in longer and longer.rpartition("/")[0] in self._folders):
                break  # its folder is here, so a namesake outside it is another image
            keys = self.whole.get(shorter, ())
        return keys


class ImageIndex:
    def __init__(self, entries: Iterable[Entry], path: str) -> None:
        self.path = path
        self.files = {key: file for key, file in entries if trees.is_image(key)}
        self.splits: dict[str, str] = {}  # by location, where they are known
        self._spelt: dict[tuple[str, bool], Sequence[str]] = {}

    @classmethod
    def of(cls, files: Iterable[tuple[FileRef, str]], path: str) -> Self:
        """Takes the files of the input at `path`, each with its split, for `meant`."""
        index = cls((), path)
        for file, split in files:
            index.files[index._key_of(location := file.location)] = file
            index.splits[location] = split
        return index

    def _key_of(self, location: str) -> str:
        return location.removeprefix(f"{self.path.rstrip('/')}/").lstrip("/")

    def meant(self, written: str, table: str, split: str | None = None) -> list[str]:
        """Gives the locations that a name in the side file `table` may mean. It may lack its folders and extension.

        Of namesakes, those beside the file count, and then those of `split`, or else of train.
        """
        name, folder = clean_name(written), table.rpartition("/")[0]
        beside = self._key_of(f"{folder}/{name}")
        keys = [beside] if beside in self.files else self.candidates(name) or self.candidates(name, any_extension=True)
        if not keys and _FROM_OUTSIDE.match(written):  # its outer folders are another machine's
            own = (ending for ending in endings_of(name)[1:-1] if split_of(ending) == split_of(name))
            keys = next(filter(None, map(self.candidates, own)), ())
        if len(keys) > 1:
            keys = self._by_stem.whole.get(_folded(beside), keys)
        found = [self.files[key].location for key in keys[: _MOST_NAMESAKES + 1]]
        if 1 < len(found) <= _MOST_NAMESAKES:
            found = [each for each in found if each.startswith(f"{folder}/")] or found
            found = [each for each in found if self.splits[each] == (split or "train")] or found
        return found

    @functools.cached_property
    def _by_name(self) -> _Names:
        return _Names((key, key) for key in sorted(self.files))

    @functools.cached_property
    def _by_stem(self) -> _Names:
        return _Names((stem(key), key) for key in sorted(self.files))

    @functools.cached_property
    def _by_place(self) -> dict[str, list[str]]:
        places = defaultdict(list)
        for key in sorted(self.files):
            places[without_roles(stem(key))].append(key)
        return places

    @functools.cached_property
    def _by_location(self) -> dict[str, str]:
        return {file.location: key for key, file in self.files.items()}

    def at(self, location: str) -> Sequence[str]:
        return [self._by_location[location]] if location in self._by_location else []

    def candidates(self, name: str, any_extension: bool = False) -> Sequence[str]:
        """Gives the closest of the images whose paths end with `name`, or with which `name` ends."""
        if name in self.files:
            return [name]
        keys = (self._by_stem if any_extension else self._by_name).closest(name)
        if len(keys) > 1 and (name, any_extension) not in self._spelt:  # between rivals, the spelling counts
            spellings = ((key, stem(key) if any_extension else key) for key in keys)
            exact = [key for key, own in spellings if own.endswith(name) or name.endswith(own)]
            self._spelt[name, any_extension] = exact or keys
        return self._spelt.get((name, any_extension), keys)

    def twins(self, name: str) -> Sequence[str]:
        """Gives the images that lie as `images/a.jpg` does to the annotation `labels/a`."""
        return self._by_place.get(without_roles(name), ())

    def has_namesakes(self, key: str) -> bool:
        return self._by_stem.count(stem(key).rpartition("/")[2]) > 1

    def best_of(self, paths: Iterable[str]) -> str | None:
        """Gives the image that one of these paths singles out by the most folders, if any does."""
        found = []
        for path in map(clean_name, paths):
            for ending in endings_of(path)[:-1] or [path]:
                if len(keys := self.candidates(ending)) == 1:
                    found.append((min(ending.count("/"), keys[0].count("/")), keys[0]))
        return max(found, key=lambda item: item[0])[1] if found else None

    def find(self, name: str) -> str:
        keys = self.candidates(name) or self.candidates(name, any_extension=True)
        if not keys:
            raise Unusable("missing_image", f"there is no image {name!r} in {self.path}")
        if len(keys) > 1:
            raise Unusable("ambiguous_image", f"{name!r} could be {keys[0]} or {keys[1]} in {self.path}")
        return keys[0]

    def find_all(self, described: Mapping[Any, Sequence[Any]], folder: str = "") -> Found:
        """Finds each image of a document in `folder`, from its name and a longer path, which may be empty.

        An exact name has the first claim on a file. Of other names that lead to one file, none can be trusted.
        """
        found: Found = {}
        claims: dict[str, list[tuple[Any, str]]] = defaultdict(list)
        for image, (written, path, *_) in described.items():
            name = clean_name(written)
            hints = [f"{folder}/{name}"] if folder else []
            hints += [path] if path and clean_name(path).endswith(name) else []
            try:
                found[image] = key = self._find_by_hints(name, hints)
                claims[key].append((image, name))
            except Unusable as fault:
                found[image] = fault.with_traceback(None)
        for image, (written, *_) in () if claims else described.items():  # all its folders are another machine's
            name = clean_name(written)
            is_foreign = _FROM_OUTSIDE.match(written) and not split_of(name)
            if is_foreign and len(keys := self.candidates(name.rpartition("/")[2])) == 1:
                found[image] = keys[0]
                claims[keys[0]].append((image, name))
        for key, claimants in claims.items():
            if len(claimants) > 1:
                found |= self._settle(key, claimants)
        return found

    def _find_by_hints(self, name: str, hints: Sequence[str]) -> str:
        if len(hints) == 1 and hints[0] in self.files:
            return hints[0]
        return (self.best_of([name, *hints]) if hints and self.candidates(name) else None) or self.find(name)

    def _settle(self, key: str, claimants: Sequence[tuple[Any, str]]) -> Found:
        """Gives an error for each of several annotations that claim the same image."""
        owner, name = next((claim for claim in claimants if claim[1] == key), claimants[0])
        rival, location = next((other for _, other in claimants if other != name), None), self.files[key].location
        if rival and name != key:
            fault = Unusable("ambiguous_image", f"the file could be {name!r} or {rival!r}", location)
            return {image: fault for image, _ in claimants}
        fault = Unusable("duplicate_image", f"{owner} is this file too", location)
        return {image: fault for image, _ in claimants if image != owner}

    def leftovers(
        self, used: Collection[str], others: Iterable[Entry], read: Collection[str], is_expected: bool = False
    ) -> Iterator[Listed]:
        """Accounts for the images that are not `used`, and for `others`. Of those, the paths in `read` were read."""
        if (unused := self.files.keys() - used) and not is_expected:
            images = counted(len(unused), "image")
            warn("Skipping %s that no annotation was matched to; the first is %s.", images, min(unused))
        yield Skipped(len(unused))
        own = {file.location for file in self.files.values()}
        for location in sorted({file.location for _, file in others} - own):
            yield Ignored(1, "", "" if location in read else location)
