"""Leaves out the files that a list, a table or one of our own logs names, for `--exclude`."""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.names import META, some_of
from shardsmith.common.text import counted
from shardsmith.core.catalog import Census
from shardsmith.core.exclusions import Exclusion, as_fact, exclusions_in
from shardsmith.core.parts import Step
from shardsmith.core.samples import Listed, Rejection, Sample, Skipped
from shardsmith.dataset import manifest
from shardsmith.dataset.logs import EXCLUDED
from shardsmith.errors import ShardsmithError
from shardsmith.formats import json_lines, path_lists
from shardsmith.formats.tables import Line
from shardsmith.selection.path_matching import PathMatcher, is_from_elsewhere, tidy_entry
from shardsmith.storage import FileRef

logger = logging.getLogger(__name__)


class _Entries(NamedTuple):
    list_name: str
    lines: dict[str, Line]  # by the entry's tidy spelling
    matcher: PathMatcher


@dataclass(frozen=True)
class Exclude(Step):
    """Skips each sample one of whose files is listed, and each listed file that would be rejected.

    A log of the output itself stops naming a file once that is left out, so what it named before counts too.
    """

    path: str
    input: str
    output: str = ""
    text_encoding: str | None = None

    def apply(self, listed: Iterable[Listed]) -> Iterator[Listed]:
        list_name, _, matcher = self._entries()
        found = []
        for item in listed:
            if isinstance(item, Sample | Rejection):
                paths = _paths_of(item)
                # Reversed, so that a name which fits both an image and its mask is taken for the image.
                if matches := dict(match for path in reversed(paths) for match in matcher.matches(path)):
                    found.append(Exclusion(paths[0], item.split, list_name, tuple(sorted(matches.items()))))
                    item = Skipped(1, item.split)
            yield item
        if found:
            yield as_fact(found)

    def check(self, census: Census) -> None:
        lines, exclusions = self._entries().lines, exclusions_in(census)
        places = defaultdict(set)
        for entry, place in (match for exclusion in exclusions for match in exclusion.matches):
            places[entry].add(place)
        self._refuse_ambiguous(lines, places)
        logger.info("Leaving out %s that %s names.", counted(len(exclusions), "input"), self.path)
        if moved := sorted((entry, *found) for entry, found in places.items() if is_from_elsewhere(entry, *found)):
            message = "%s names %s in another place than the input, such as %s, which is taken for %s."
            logger.warning(message, self.path, counted(len(moved), "path"), *moved[0])
        if unmatched := [f"{text} (line {number})" for entry, (number, text) in lines.items() if entry not in places]:
            count = counted(len(unmatched), "entry matches", "entries match")
            message = "In %s, %s nothing that would be converted: %s. A folder needs a slash at its end."
            logger.warning(message, self.path, count, some_of(unmatched))
        self._warn_of_emptied_splits({exclusion.split for exclusion in exclusions}.difference(census.splits))

    def _refuse_ambiguous(self, lines: Mapping[str, Line], places: Mapping[str, set[str]]) -> None:
        for entry, (number, text) in lines.items():
            if len(found := places.get(entry, ())) > 1:
                raise ShardsmithError(
                    f"Line {number} of {self.path}: {text} could mean {some_of(sorted(found), 2)}. For --exclude, "
                    "write its whole path from the input on."
                )

    def _warn_of_emptied_splits(self, splits: set[str]) -> None:
        for part in manifest.read_current(self.output).parts.values() if splits else ():
            if part.split in splits:
                message = "All of %s is excluded, but its shards stay in %s. To be rid of them, use a new --output."
                logger.warning(message, part.name, self.output)

    def _entries(self) -> _Entries:
        log = storage.stat(storage.join(self.output, EXCLUDED)) if self.output else None
        return _read_entries(self, storage.stat(self.path), log)


def _paths_of(item: Sample | Rejection) -> Sequence[str]:
    return [item.path] if isinstance(item, Rejection) else [file.location for file in item.files] or [item.key]


@functools.lru_cache(1)
def _read_entries(step: Exclude, file: FileRef | None, log: FileRef | None) -> _Entries:
    """Reads each version of the list once in a process, as every piece of the input brings its own copy of the step."""
    folder, meta, name = step.path.rpartition(f"/{META}/")
    is_own = bool(meta and step.output and storage.same_folder(folder, step.output))
    list_name = f"{META}/{name}" if is_own else step.path
    logged = json_lines.read(log.path) if log and is_own else ()
    earlier = [line["path"] for line in logged if line["detail"] == list_name]
    if not file and not earlier:
        raise ShardsmithError(f"{step.path} is not a file. Give --exclude a file that lists paths, one a line.")
    written = path_lists.read_paths(step.path, step.text_encoding) if file else []
    lines = {tidy_entry(line.text): line for line in written}
    return _Entries(list_name, lines, PathMatcher([*lines, *map(tidy_entry, earlier)], step.input))
