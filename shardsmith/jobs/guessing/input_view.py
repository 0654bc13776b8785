"""Looks at some of an input's files, which costs a few listings however large the input is."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from shardsmith import flags, storage
from shardsmith.common.names import META
from shardsmith.common.threads import ordered_map
from shardsmith.core.unread import kind_of_data
from shardsmith.job import Job
from shardsmith.sources.boxes.download import spread
from shardsmith.sources.folders import names
from shardsmith.sources.folders.explored import Explored, ExploredInput
from shardsmith.sources.layouts import unless_damaged
from shardsmith.trees import Archive, Entry, KnownFiles, is_hidden, is_image

J = TypeVar("J", bound=Job)

_DEEPEST = 8
_FOLDERS_AT_EACH_DEPTH = 40
_FILES_OF_EACH_TYPE = 200  # in a folder
_MANY_FILES = 20_000  # to list twice
_SETTINGS_THAT_STEER = ("columns", "target")  # other settings say how to write, and not what to read


@dataclass(frozen=True)
class InputView:
    path: str
    output: str
    given: Mapping[str, Any]  # the user's other flags

    @cached_property
    def root(self) -> Explored:
        """Gives the whole input, which remembers each listing."""
        return ExploredInput(self.path, self.output).open()

    @cached_property
    def entries(self) -> list[Entry]:
        """Gives the first files of each type, in a few folders at each depth."""
        found: list[Entry] = []
        level = [self.root]
        for _ in range(_DEEPEST):
            found += itertools.chain(*ordered_map(_some_files, level, storage.threads_for(self.path)))
            in_turn = itertools.chain(*itertools.zip_longest(*map(_some_folders, level)))
            level = list(itertools.islice(filter(None, in_turn), _FOLDERS_AT_EACH_DEPTH))
        return found

    @cached_property
    def tree(self) -> KnownFiles:
        return KnownFiles(self.entries)

    @cached_property
    def images(self) -> list[Entry]:
        return [entry for entry in self.entries if is_image(entry[0])]

    @cached_property
    def members(self) -> list[Entry]:
        """Gives the files of one tar, if the images are in tars: the last, as `test` sorts first and may be bare."""
        with unless_damaged():
            for _, file in [entry for entry in self.entries if entry[0].lower().endswith(".tar")][-1:]:
                return list(Archive(file).walk())
        return []

    @cached_property
    def is_small(self) -> bool:
        return not any(itertools.islice(self.root.tree.walk(), _MANY_FILES, _MANY_FILES + 1))

    def data(self, kind: str | None = None) -> list[Entry]:
        """Gives the other files that look like data, or only those of one of `kind_of_data`'s kinds."""
        kinds = ((entry, kind_of_data(entry[0])) for entry in self.entries if not is_image(entry[0]))
        return [entry for entry, own in kinds if own and kind in (None, own)]

    def job(self, job_type: type[J], **more: Any) -> J:
        """Makes the job with those of the user's flags that tell its source what to look for."""
        steering = {
            name: self.given[name]
            for name, (flag, _) in flags.flags_of(job_type).items()
            if name in self.given.keys() - {"input_format"} and (not flag.is_setting or name in _SETTINGS_THAT_STEER)
        }
        values: dict[str, Any] = {"input": self.path, "output": self.output, **steering, **more}
        return job_type(**values)


def _some_files(folder: Explored) -> list[Entry]:
    by_type = defaultdict(list)
    for entry in folder.files:
        if not is_hidden(entry[0]):
            by_type[entry[1].name.rpartition(".")[2].lower()].append(entry)
    return sorted(entry for entries in by_type.values() for entry in entries[:_FILES_OF_EACH_TYPE])


def _some_folders(parent: Explored) -> Iterator[Explored]:
    """Yields the subfolders whose names say what they hold, and then some from all over the rest."""
    folders: Sequence[Explored] = [folder for name, folder in parent.visible.items() if name != META]
    telling = [
        folder
        for folder in folders
        if folder.name in parent.named_splits
        or names.says_only_images(folder.name)
        or names.says_annotations(folder.name)
    ]
    yield from dict.fromkeys([*telling, *spread(folders, _FOLDERS_AT_EACH_DEPTH)])
