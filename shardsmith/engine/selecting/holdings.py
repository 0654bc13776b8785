"""Reads from `_meta/sources/` the records that listed samples are compared with: the output's, and other datasets'."""

import itertools
import logging
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardsmith import storage
from shardsmith.common.threads import ordered_map
from shardsmith.core.recipe import Recipe
from shardsmith.core.roster import Role
from shardsmith.core.samples import Sample
from shardsmith.dataset import integrity, manifest
from shardsmith.dataset.manifest import ANNOTATIONS, Manifest, Note, Part, Shard, Task
from shardsmith.engine import history
from shardsmith.engine.selecting.batches import Batch, KnownBy, make_batch, token
from shardsmith.engine.selecting.looks import Look, Looks, make_looks, signature_bytes
from shardsmith.errors import ShardsmithError
from shardsmith.images import likeness
from shardsmith.storage import FileRef

logger = logging.getLogger(__name__)


class _Holding(NamedTuple):
    dataset: str
    part: Part
    task: Task
    shard: Shard
    role: Role
    known_by: KnownBy = KnownBy.NOTHING


def of_output(
    recipe: Recipe, current: Manifest, splits: Collection[str], places: np.ndarray
) -> Iterator[tuple[Batch, Looks]]:
    """Yields the output's records that listed samples are compared with.

    `splits` are those that the run writes, and `places` the sorted hashes of the paths that it lists.
    """
    growing, written = history.parts_to_extend(recipe), set(map(recipe.part_name, splits))
    for part in current.parts.values():
        grows = part.split in growing and growing[part.split].name == part.name
        holdings = _holdings(recipe.output, part, Role.HELD)
        if grows and (recipe.options.append or part.name in written):
            yield from _read(recipe, _of_growing_part(recipe, part, holdings))
        elif part.name not in written:
            # What an earlier reading of this very input left behind is no reason to drop its files.
            is_own = (part.input, part.info.get(ANNOTATIONS, "")) == (recipe.input, recipe.annotations)
            yield from _read(recipe, holdings, places if is_own else None)
        elif not recipe.options.overwrite:
            yield from _read(recipe, [each._replace(role=Role.ASIDE, known_by=KnownBy.CONTENT) for each in holdings])


def of_other(recipe: Recipe, dataset: str) -> Iterator[tuple[Batch, Looks]]:
    for part in manifest.read_manifest(dataset).parts.values():
        if part.settings.get("check") == "header":
            message = "%s of %s was written with --check header, so only exact copies of it can be found."
            logger.warning(message, part.name, dataset)
        yield from _read(recipe, _holdings(dataset, part, Role.FOREIGN))


def _holdings(dataset: str, part: Part, role: Role) -> list[_Holding]:
    return [_Holding(dataset, part, task, shard, role) for task in part.tasks for shard in task.shards]


def _of_growing_part(recipe: Recipe, part: Part, holdings: Iterable[_Holding]) -> list[_Holding]:
    """A plain run keeps the shards of other inputs, and an append keeps all. docs/appending.md has the rules."""
    inputs = history.inputs_by_shard(part)
    own = {input for input in set(inputs) if input == recipe.input or history.is_gone(input)}
    return [
        holding._replace(
            role=Role.HELD if recipe.options.append or input != recipe.input else Role.ASIDE,
            known_by=KnownBy.CONTENT if input in own else KnownBy.PATH,
        )
        for holding, input in zip(holdings, inputs, strict=False)
    ]


def _read(recipe: Recipe, holdings: list[_Holding], less: np.ndarray | None = None) -> Iterator[tuple[Batch, Looks]]:
    threads = storage.threads_for(holdings[0].dataset, 4) if holdings else 1
    for holding, lines in zip(holdings, ordered_map(_lines, holdings, threads), strict=True):
        if less is not None and len(less):
            places = np.array([token(line["path"]) for line in lines], np.uint64)
            is_listed = less[np.searchsorted(less, places).clip(max=len(less) - 1)] == places
            lines = list(itertools.compress(lines, ~is_listed))
        if lines:
            yield _as_rows(recipe, holding, lines)


def _lines(holding: _Holding) -> list[Note]:
    """Gives the first line of each sample that has an image."""
    name = manifest.sources_file(holding.shard.name)
    lines = integrity.read_lines(holding.dataset, holding.task, name)
    if lines is None and holding.role != Role.ASIDE:
        raise ShardsmithError(
            f"{storage.join(holding.dataset, name)} is missing or damaged, so no image can be compared with "
            f"{holding.part.name}. Convert that part again, without --append."
        )
    images = (line for line in lines or () if "sha256" in line and "key" in line)
    return [next(run) for _, run in itertools.groupby(images, lambda line: (line["key"], line["path"]))]


def _as_rows(recipe: Recipe, holding: _Holding, lines: list[Note]) -> tuple[Batch, Looks]:
    names = {label: name for name, label in holding.part.classes.items()}
    samples, seen = [], []
    for line in lines:
        file = FileRef(line["path"], line.get("size", 0), line.get("version", 0))
        classes = tuple(names.get(label, str(label)) for label in line.get("labels", ()))
        samples.append(Sample(line["key"], holding.part.split, (file,), classes, group=line.get("group", "")))
        _, height, width = line.get("image", ("", 0, 0))
        seen.append(Look(line["sha256"], 0, height * width, file.size, classes))
    batch = make_batch(samples, holding.role)._replace(dataset=holding.dataset, known_by=holding.known_by)
    batch.names["state"] = [token(f"{holding.dataset}/{holding.shard.name}:{row}") for row in range(len(lines))]
    signatures = np.zeros((len(lines), 0), np.uint8)
    if signature_bytes(recipe) and holding.role != Role.ASIDE:
        signatures = likeness.from_texts([line.get("phash", "") for line in lines])
    return batch, make_looks(batch.names["state"], seen, signatures)
