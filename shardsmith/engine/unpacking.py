"""Unpacks, once, the items of blocks that the shards to be written need.

The scratch files lie in staging under names unique to the attempt. No later run trusts one, so a kill does no harm.
"""

import logging
from array import array
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common import attempts
from shardsmith.common.text import counted
from shardsmith.common.threads import run_all
from shardsmith.core.parts import ShardPlan
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import RunPlan, SplitEntry
from shardsmith.core.statistics import InputStats
from shardsmith.dataset.manifest import staging_folder
from shardsmith.engine.planning import PackedPlan, ctimes, fingerprint
from shardsmith.storage import FileRef, blocks
from shardsmith.storage.blocks import SequentialBlock, Unpacked

logger = logging.getLogger(__name__)

_STEM = "unpacked"


class Need(NamedTuple):
    block: SequentialBlock
    numbers: "array[int]"  # of the items that are wanted


def needs_of(recipe: Recipe, packed: PackedPlan, run_plan: RunPlan) -> list[Need]:
    """Gives the items that a plan will read, which are none if its earlier work is likely to be kept."""
    if not _unpacks(recipe, run_plan):
        return []
    plan = packed.unpack(run_plan)
    if _is_done(recipe, run_plan.splits[packed.split], plan, packed.keep_committed):
        return []
    items = (file for sample in plan.samples for file in sample.files if file.block)
    return _by_block((item.block, [item.offset or 0]) for item in items)


def _is_done(recipe: Recipe, entry: SplitEntry, plan: ShardPlan, keep_committed: bool) -> bool:
    """Says whether the plan has a finished task, without reading its shard."""
    if not (entry.staged or entry.committed):
        return False
    key = fingerprint(plan, entry.digest)
    tasks = [entry.staged[key].task] if key in entry.staged else []
    task = entry.committed.get(key) if keep_committed else None
    if task and task.code == recipe.code and entry.touched.isdisjoint(shard.name for shard in task.shards):
        tasks.append(task)
    return any(task.ctimes == ctimes(plan) for task in tasks)


def _by_block(needs: Iterable[tuple[SequentialBlock, Iterable[int]]]) -> list[Need]:
    numbers: dict[SequentialBlock, array[int]] = defaultdict(lambda: array("I"))
    for block, some in needs:
        numbers[block].extend(some)
    return list(map(Need._make, numbers.items()))


def begin(recipe: Recipe, run_plan: RunPlan, needs: Iterable[list[Need]]) -> list[Need]:
    """Deletes the scratch files of killed runs, and merges the plans' needs into one for each block."""
    clear(recipe, run_plan, only_abandoned=True)
    if merged := _by_block(need for of_one_plan in needs for need in of_one_plan):
        files = {need.block.file for need in merged}
        logger.info("Unpacking %s, to be read in shuffled order", counted(len(files), "file"))
    return merged


def unpack(recipe: Recipe, need: Need, run_plan: RunPlan) -> tuple[SequentialBlock, tuple[FileRef, Unpacked]]:
    """Writes one scratch file, and gives its entry of the Scratch."""
    path = storage.join(_folder(recipe, run_plan), attempts.unique_name(_STEM))
    with storage.create(path) as target:
        unpacked = blocks.unpack(need.block, sorted(set(need.numbers)), target)
    return need.block, (storage.stat(path) or FileRef(path, 0, 0), unpacked)


def clear(recipe: Recipe, run_plan: RunPlan, only_abandoned: bool = False) -> None:
    """Deletes the files that blocks were unpacked into."""
    if not _unpacks(recipe, run_plan):
        return
    folder = _folder(recipe, run_plan)
    files = [file for file in storage.list_folder(folder)[0] if file.name.startswith(_STEM)]
    paths = [file.path for file in files if not only_abandoned or attempts.is_abandoned(file.name)]
    run_all(storage.delete, paths)  # on a disk too, where freeing a gigabyte takes half a second
    for emptied in (folder, storage.parent(folder)) if paths else ():
        storage.remove_empty_folder(emptied)


def _unpacks(recipe: Recipe, run_plan: RunPlan) -> bool:
    return recipe.publishes and run_plan.stats[InputStats].has_blocks


def _folder(recipe: Recipe, run_plan: RunPlan) -> str:
    return storage.join(recipe.output, staging_folder(next(iter(run_plan.splits.values())).part))
