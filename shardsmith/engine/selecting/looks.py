"""Makes the first pass, which puts each sample to the encoder to learn what its record will look like."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardsmith.common.threads import batched
from shardsmith.core import encoding
from shardsmith.core.parts import Sight, Work
from shardsmith.core.recipe import Recipe
from shardsmith.core.roster import LOOK
from shardsmith.core.samples import Rejection, Sample
from shardsmith.engine.selecting.batches import Batch, token
from shardsmith.engine.tasks import TaskContext
from shardsmith.formats import messages
from shardsmith.images import likeness

_AT_ONCE = 128  # glimpses that wait for their signatures
_MARKS = ("image/object/bbox/", "image/object/class/text", "image/segmentation/class/encoded")
_IDS_MASK = "label"  # if it holds bytes


class Looks(NamedTuple):
    """Holds what some samples or records look like."""

    states: np.ndarray  # as in NAME
    looks: np.ndarray  # of LOOK
    signatures: np.ndarray  # with no columns, unless a step sees likeness
    classes: np.ndarray  # of shape (n, 2): a state, and the hash of one of its classes

    def only(self, rows: np.ndarray) -> "Looks":
        classes = self.classes[np.isin(self.classes[:, 0], self.states[rows])]
        return Looks(self.states[rows], self.looks[rows], self.signatures[rows], classes)

    def without_signatures(self) -> "Looks":
        return self._replace(signatures=np.zeros((len(self.states), 0), np.uint8))


class Look(NamedTuple):
    """Holds one row of LOOK, with its classes by name. The default is that of a sample that will be rejected."""

    sha256: str = "0" * 16
    content_point: int = 0
    pixels: int = 0
    size: int = 0
    classes: Sequence[str] = ()
    targets: int = 0
    marks: int = 0
    kind: int = 0


def signature_bytes(recipe: Recipe) -> int:
    return likeness.SIGNATURE_BYTES if recipe.whole_steps(Sight.LIKENESS) else 0


def make_looks(states: np.ndarray, seen: Iterable[Look], signatures: np.ndarray) -> Looks:
    rows, classes = [], []
    for state, look in zip(states.tolist(), seen, strict=True):
        digest, names = int.from_bytes(bytes.fromhex(look.sha256[:16]), "little"), sorted(set(look.classes))
        rows.append((digest, *look[1:4], token("\0".join(names)) if names else 0, *look[5:]))
        if digest:
            classes += [(state, token(name)) for name in names or [""]]
    return Looks(states.copy(), np.array(rows, LOOK), signatures, np.array(classes, np.uint64).reshape(-1, 2))


def examine(recipe: Recipe, batch: Batch, context: TaskContext) -> Looks:
    """Gives the looks of a batch's samples.

    It goes the encoder's own way, so it rejects what that will, and sees the copies that the report will.
    """
    samples = (sample._replace(labels=sample.labels or (0,) * len(sample.classes)) for sample in batch.samples())
    work = Work(recipe.limits, context.threads)
    outcomes = encoding.map_samples(lambda sample, contents: _look_at(recipe, sample, contents), samples, work)
    seen: list[Look] = []
    signatures = np.zeros((len(batch.names), signature_bytes(recipe)), np.uint8)
    for some in batched(outcomes, _AT_ONCE):
        looks, glimpses = zip(*((Look(), None) if isinstance(each, Rejection) else each for each in some), strict=True)
        if signatures.size:
            signatures[len(seen) : len(seen) + len(some)] = likeness.signatures(glimpses)
        seen += looks
        context.advance(len(some))
    return make_looks(batch.names["state"], seen, signatures)


def _look_at(recipe: Recipe, sample: Sample, contents: Sequence[bytes]) -> tuple[Look, Any] | Rejection:
    whole, image_file, targets, kind = recipe.encoder.examine(sample, contents)
    if isinstance(rejection := encoding.within_limit(whole, recipe.limits.max_record_bytes), Rejection):
        return rejection
    record = encoding.without_pixels(whole, image_file)
    stored = (record.facts or {}).get("sha256") or hashlib.sha256(record.payload).hexdigest()
    header = getattr(whole.image, "source", None)
    look = Look(
        sha256=stored,
        content_point=xxhash.xxh3_64_intdigest(image_file),
        pixels=header.height * header.width if header else 0,
        size=len(image_file),
        classes=record.sample.classes or tuple(map(str, record.sample.labels)),
        targets=0 if targets is None else token(targets),
        marks=_marks(record.payload),
        kind=token(kind) if kind else 0,
    )
    return look, record.image


def _marks(payload: bytes) -> int:
    """Hashes the boxes or the mask as they are stored, which is the same whatever format they came in."""
    try:
        features = messages.Example.FromString(payload).features.feature
    except messages.DecodeError:
        return 0
    names = sorted(name for name in features if name.startswith(_MARKS))
    names += [_IDS_MASK] * (_IDS_MASK in features and features[_IDS_MASK].HasField("bytes_list"))
    return xxhash.xxh3_64_intdigest(b"".join(features[name].SerializeToString() for name in names)) if names else 0
