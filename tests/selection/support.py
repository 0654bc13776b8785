"""Photos and their copies, and what the whole-listing steps make of them, in this process and without a pipeline."""

import json
from collections import Counter
from typing import NamedTuple

import numpy as np
from PIL import Image

import shardsmith
from shardsmith.copies.search import group_copies
from shardsmith.core.catalog import Census, Noted
from shardsmith.core.parts import Sight
from shardsmith.engine import listing, packing
from shardsmith.engine.history import History
from shardsmith.engine.selecting import batches, deciding, rosters, shortlisting
from shardsmith.engine.selecting.looks import Looks
from shardsmith.engine.summary import cleaning_warnings
from shardsmith.engine.tasks import TaskContext
from shardsmith.jobs.classification import Classification
from tests import support


def photo(seed, side=128, quality=90):
    """Gives a JPEG. Those of one seed are near copies, and exact ones if the rest agrees too."""
    chance = np.random.default_rng(seed)
    layers = (Image.fromarray(chance.integers(0, 256, (cells, cells, 3), np.uint8)) for cells in (4, 9, 16))
    pixels = np.mean([layer.resize((side, side), Image.Resampling.BICUBIC) for layer in layers], 0)
    return support.encoded((pixels * 1.6 - 77).clip(0, 255).astype(np.uint8), quality=quality)


def plant(folder, files):
    """Takes each path's bytes, or its seed."""
    for name, content in files.items():
        support.put(folder / name, content if isinstance(content, bytes) else photo(content))
    return folder


def short(path):
    return path.partition("/in/")[2] or path


class Selected(NamedTuple):
    splits: dict[str, str]  # by the path below the input
    notes: list[dict]
    census: Census
    warnings: str
    examined: int

    @property
    def dropped(self):
        return {short(line["path"]): short(line["kept"]) for line in self.notes if line["kind"] == "dropped"}

    @property
    def conflicts(self):
        return sorted(tuple(map(short, line["paths"])) for line in self.notes if line["kind"] == "conflict")

    @property
    def sizes(self):
        """Counts samples by their first folder and their split."""
        return Counter((path.partition("/")[0], split) for path, split in self.splits.items())


def select(input, job=Classification, backwards=False, **flags):
    recipe = job(input=str(input), **flags).recipe()
    order = -1 if backwards else 1
    pieces = [list(recipe.list_piece(piece))[::order] for piece in recipe.source.pieces()][::order]
    settled, by_piece = zip(*(batches.set_apart(recipe, piece) for piece in pieces), strict=True)
    listed = [batch for some in by_piece for batch in some]
    steps, unseen = recipe.whole_steps(Sight.IMAGES, Sight.LIKENESS), []
    if steps:
        items = list(shortlisting.shortlist(recipe, listed))
        kinds = (batches.Batch, Looks, shortlisting.Unseen)
        listed, looks, unseen = ([item for item in items if isinstance(item, kind)] for kind in kinds)
        looks += [shortlisting.examine(recipe, task, TaskContext()) for task in unseen]
        roster = rosters.of_images(
            recipe, listed, looks, _search(looks) if recipe.whole_steps(Sight.LIKENESS) else None
        )
    else:
        steps, roster = recipe.whole_steps(), rosters.of_names(recipe, listed)
    listings = [*settled, *deciding.decide(recipe, steps, roster, listed, History())]
    census = listing.merge(each.census for each in listings)
    for step in recipe.steps:
        step.check(census)
    samples = packing.unpack([run for each in listings for run in each.runs.values()], Counter())
    notes = [item.line for each in listings for item in each.rejections if isinstance(item, Noted)]
    return Selected(
        dict(sorted((short(sample.location), sample.split) for sample in samples)),
        sorted(notes, key=json.dumps),
        census,
        " ".join(cleaning_warnings(recipe, census)),
        sum(len(task.batch.names) for task in unseen),
    )


def _search(looks):
    signed = [(each.states, each.looks["digest"], each.signatures) for each in looks if each.signatures.size]
    states, digests, signatures = map(np.concatenate, zip(*signed, strict=True))
    leaders = dict(zip(states.tolist(), states[group_copies(digests, signatures)].tolist(), strict=True))
    return lambda wanted: np.array([leaders.get(state, state) for state in wanted.tolist()], np.uint64)


def held(dataset):
    """Gives the split of each record, by its path below the input."""
    found = [
        (short(line["path"]), part.split)
        for part in shardsmith.read_manifest(dataset).parts.values()
        for shard in part.shards
        for line in support.read_log(dataset, f"sources/{shard.name}")
    ]
    assert len(dict(found)) == len(found)
    return dict(found)
