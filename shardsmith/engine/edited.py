"""Repeats a dataset's edits on a run's listing, so that no rerun or append undoes them."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from shardsmith.common.threads import batched
from shardsmith.core.parts import Step, Work
from shardsmith.core.recipe import Recipe
from shardsmith.core.statistics import understood
from shardsmith.dataset import matching
from shardsmith.dataset.edits import EDITS, Edit, content_of
from shardsmith.engine.selecting import scanning
from shardsmith.samples import Listed, Sample, Skipped
from shardsmith.storage import links

_AT_ONCE = 20_000


@dataclass(frozen=True, eq=False)
class RepeatEdits(Step):
    """Knows an edited image by its content. It reads only the files that have the size of one."""

    edits: Sequence[Edit]
    recipe: Recipe

    def apply(self, listed: Iterable[Listed]) -> Iterator[Listed]:
        for items in batched(listed, _AT_ONCE):
            suspects = {at: item for at, item in enumerate(items) if isinstance(item, Sample) and self._may_be(item)}
            scans = scanning.scan_all(self.recipe, suspects.values(), Work(self.recipe.limits, 1)) if suspects else ()
            digests = {
                at: (seen.scan.digest, seen.scan.stored) for at, seen in zip(suspects, scans, strict=True) if seen
            }
            for at, item in enumerate(items):
                if isinstance(item, Sample):
                    keys = (*map(content_of, digests.get(at, ())), (item.location, _size_of(item)))
                    if edit := next(filter(None, map(self._known.get, keys)), None):
                        yield understood(f"Repeating the edits in {EDITS}.")
                        item = _edited(item, edit)
                yield item

    def _may_be(self, sample: Sample) -> bool:
        """Says whether to read a sample. A link goes by its URL here, and by its content once it is downloaded."""
        if sample.files and (sample.files[0].block or matching.is_item(sample.files[0].name)):
            return not links.is_link(sample.files[0])  # the size of a record or a row is not its image's
        return _size_of(sample) in self._sizes

    @functools.cached_property
    def _sizes(self) -> set[int | None]:
        return {edit.size for edit in self.edits}

    @functools.cached_property
    def _known(self) -> dict[object, Edit]:
        unsure = (edit for edit in self.edits if not edit.is_of_source or links.is_url(edit.path))
        by_place: dict[object, Edit] = {(edit.path, edit.size): edit for edit in unsure}
        return by_place | {edit.digest: edit for edit in self.edits if edit.digest}


def _size_of(sample: Sample) -> int | None:
    return sample.files[0].size if sample.files else None


def _edited(sample: Sample, edit: Edit) -> Listed:
    if edit.labels is None:
        return Skipped(1, sample.split)
    has_own_labels = sample.classes and sample.annotation is None  # and not those of its objects
    return sample._replace(classes=edit.labels, labels=()) if has_own_labels else sample
