"""Makes the first pass, which puts each sample to the encoder to learn what its record will look like."""

import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardsmith.common.threads import batched
from shardsmith.core import class_ids, encoding
from shardsmith.core.encoding import ANNOTATION
from shardsmith.core.parts import Examined, Work
from shardsmith.core.recipe import Recipe
from shardsmith.core.sample_files import Prepared
from shardsmith.core.table import SCAN
from shardsmith.dataset import matching
from shardsmith.dataset.matching import token
from shardsmith.engine.tasks import TaskContext
from shardsmith.formats import example_features
from shardsmith.images import likeness
from shardsmith.samples import Rejection, Sample
from shardsmith.spilling import Extent

_AT_ONCE = 128  # samples between reports of progress


class Scans(NamedTuple):
    """Holds the first pass's digests, sizes, signatures and classes for some samples or records."""

    states: np.ndarray  # as in NAME
    scans: np.ndarray  # of SCAN
    signatures: np.ndarray  # with no columns if none is needed
    classes: np.ndarray  # of shape (n, 2): a state, and the hash of one of its classes
    prepared: bytes | Extent = b""  # a file of `prepared` rows that the output has no place for, and then its place

    def only(self, rows: np.ndarray) -> "Scans":
        classes = self.classes[np.isin(self.classes[:, 0], self.states[rows])]
        return Scans(self.states[rows], self.scans[rows], self.signatures[rows], classes)

    def without_signatures(self) -> "Scans":
        return self._replace(signatures=np.zeros((len(self.states), 0), np.uint8))


class Scan(NamedTuple):
    """Holds one row of SCAN, with its classes by name. The default is that of a sample that will be rejected."""

    digest: str = ""
    stored: str = ""
    annotation: str = ""
    content_point: int = 0
    pixels: int = 0
    size: int = 0
    classes: Sequence[str] = ()
    targets: int = 0
    marks: int = 0
    kind: int = 0


def make_scans(states: np.ndarray, seen: Iterable[Scan], signatures: np.ndarray) -> Scans:
    rows, classes = [], []
    for state, scan in zip(states.tolist(), seen, strict=True):
        names = sorted(set(map(class_ids.plain_spelling, scan.classes)))
        digests = matching.short_digest(scan.digest), matching.short_digest(scan.stored)
        annotated = matching.labels_token(names, scan.annotation)
        rows.append((*digests, annotated, *scan[3:6], token("\0".join(names)) if names else 0, *scan[7:]))
        if scan.digest:
            classes += [(state, token(name)) for name in names or [""]]
    return Scans(states.copy(), np.array(rows, SCAN), signatures, np.array(classes, np.uint64).reshape(-1, 2))


class Scanned(NamedTuple):
    scan: Scan
    signature: Any = None
    prepared: Sequence[Prepared] = ()  # for the write


def examine(
    recipe: Recipe,
    samples: Sequence[Sample],
    states: np.ndarray,
    context: TaskContext,
    keep: Callable[[str, Sequence[Prepared]], None],
) -> Scans:
    """Gives the scans of samples that have these states, and hands to `keep` the images that it has prepared.

    It goes the encoder's own way, so it rejects what that will, and sees the copies that the report will.
    """

    def handed_over(sample: Sample, scanned: Scanned | None) -> tuple[Scan, Any]:
        if scanned and scanned.prepared:
            keep(sample.location, scanned.prepared)
        return scanned[:2] if scanned else (Scan(), None)

    work = Work(recipe.limits, context.threads, spool=recipe.spool and recipe.spool._replace(is_first_pass=True))
    seen: list[Scan] = []
    signatures = np.zeros((len(samples), likeness.SIGNATURE_BYTES), np.uint8)
    outcomes = zip(samples, scan_all(recipe, samples, work), strict=True)
    for some in batched(itertools.starmap(handed_over, outcomes), _AT_ONCE):
        scans, found = zip(*some, strict=True)
        signatures[len(seen) : len(seen) + len(some)] = likeness.stacked(found)
        seen += scans
        context.advance(len(some))
    return make_scans(states, seen, signatures)


def scan_all(recipe: Recipe, samples: Iterable[Sample], work: Work) -> Iterator[Scanned | None]:
    """Yields None for a sample that will be rejected."""
    labelled = (sample._replace(labels=sample.labels or (0,) * len(sample.classes)) for sample in samples)
    return recipe.encoder.examine_all(labelled, work, functools.partial(_scan, recipe))


def _scan(recipe: Recipe, examined: Examined) -> Scanned | None:
    whole, image_file, targets, kind, prepared = examined
    if isinstance(encoding.within_limit(whole, recipe.limits.max_record_bytes), Rejection):
        return None
    record = encoding.without_pixels(whole, image_file)
    row = record.row or {}
    stored = row.get("sha256") or hashlib.sha256(record.payload).hexdigest()
    # A record that its batch has finished holds no image, only a row.
    _, height, width, *_ = getattr(whole.image, "source", None) or row.get("image", ("", 0, 0))
    scan = Scan(
        digest=row.get("source_sha256", stored),
        stored=stored,
        annotation=row.get(ANNOTATION, ""),
        content_point=xxhash.xxh3_64_intdigest(image_file),
        pixels=height * width,
        size=len(image_file),
        classes=record.sample.classes or tuple(map(str, record.sample.labels)),
        targets=0 if targets is None else token(targets),
        marks=0 if isinstance(whole.image, bytes) else example_features.annotation_hash(record.payload),
        kind=token(kind) if kind else 0,
    )
    return Scanned(scan, record.image, prepared)
