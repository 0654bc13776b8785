"""Cuts the search into steps that each see one share of the images, for `transforms.copies` to put shuffles between.

A step takes the tables that were sent to a share, and sends on new ones and those that a later step needs. The groups
are those of `search.group_copies`, whatever the number of shares.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shardsmith.common.arrays import merge
from shardsmith.copies import candidates, search
from shardsmith.copies.candidates import Candidates, Hashes
from shardsmith.copies.columns import joined, shared_out, taken
from shardsmith.copies.signatures import names_of
from shardsmith.copies.verdict import are_copies

Sent = Iterator[tuple[int, Any]]  # tables, each with the share that it goes to

_MOST_SHARES = 4096


class Signed(NamedTuple):
    """Holds a batch of images to search among."""

    ids: np.ndarray  # distinct uint64, of the caller's choosing
    digests: np.ndarray  # the first 64 bits of the content's SHA-256, or 0
    signatures: np.ndarray  # all zero where there is none; without columns to find exact copies only


class Groups(NamedTuple):
    """Holds the images that have a copy, in the order of their ids."""

    ids: np.ndarray
    leaders: np.ndarray  # the least id in each one's group

    def leaders_of(self, ids: np.ndarray) -> np.ndarray:
        """Gives each id's leader. An image without a copy is its own leader."""
        ids = np.asarray(ids, np.uint64)
        if not len(self.ids):
            return ids
        places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        return np.where(self.ids[places] == ids, self.leaders[places], ids)


class Digests(NamedTuple):
    values: np.ndarray
    ids: np.ndarray


class Images(NamedTuple):
    names: np.ndarray
    ids: np.ndarray
    signatures: np.ndarray


class Asked(NamedTuple):
    """Holds pairs that await a verdict: the name of the earlier image, and all of the later one."""

    earlier: np.ndarray
    ids: np.ndarray
    signatures: np.ndarray


class Links(NamedTuple):
    """Holds pairs of ids that belong to one group."""

    left: np.ndarray
    right: np.ndarray


def count_shares(images: int, images_per_share: int) -> int:
    return min(images // images_per_share + 1, _MOST_SHARES)


def spread(batch: Signed, shares: int) -> Sent:
    """Brings equal digests together, and equal signatures."""
    digests = taken(Digests(batch.digests, batch.ids), batch.digests != 0)
    yield from shared_out(digests, digests.values, shares)
    signed = taken(batch, np.flatnonzero(batch.signatures.any(1)))
    names = names_of(signed.signatures)
    yield from shared_out(Images(names, signed.ids, signed.signatures), names, shares)


def hash_images(tables: Iterable[Any], here: int, shares: int) -> Sent:
    """Links the equal ones. Keeps one image for each signature, in the order of the names, and sends its hashes out."""
    held = _by_kind(tables)
    if Digests in held:
        yield here, Links(*search.equal_pairs(*held[Digests]))
    if images := held.get(Images):
        yield here, Links(*search.equal_pairs(images.names, images.ids))
        images = taken(images, np.unique(images.names, return_index=True)[1])
        yield here, images
        yield from candidates.hashes_by_bucket(images.names, images.signatures, shares)


def search_bucket(tables: Iterable[Hashes], shares: int) -> Sent:
    """Takes only the hashes, and sends each candidate pair to the share that has its later image."""
    bucket = joined(tables)
    pairs = candidates.find_candidates(taken(bucket, np.argsort(bucket.names, kind="stable")))
    return shared_out(pairs, pairs.later, shares)


def ask(tables: Iterable[Any], here: int, shares: int) -> Sent:
    """Sends each image's closest pairs, with its signature, to the share that has the earlier image."""
    held = _by_kind(tables)
    if Candidates in held:
        pairs = candidates.closest([held.pop(Candidates)])
        later = taken(held[Images], np.searchsorted(held[Images].names, pairs.later))
        yield from shared_out(Asked(pairs.earlier, later.ids, later.signatures), pairs.earlier, shares)
    yield from ((here, table) for table in held.values())


def answer(tables: Iterable[Any]) -> Iterator[Links]:
    """Gives the share's links: those of equal images, and those that the verdicts make."""
    held = _by_kind(tables)
    if Links in held:
        yield held[Links]
    if Asked in held:
        yield _confirmed(held[Images], held[Asked])


def _confirmed(images: Images, asked: Asked) -> Links:
    rows = np.searchsorted(images.names, asked.earlier)
    ids, (later, earlier) = _numbered(Links(asked.ids, images.ids[rows]))

    def judge(some: np.ndarray) -> np.ndarray:
        return are_copies(asked.signatures[some], images.signatures[rows[some]])

    leaders = ids[search.confirm(np.arange(len(ids)), later, earlier, judge)]
    return taken(Links(leaders, ids), leaders != ids)


def to_groups(pieces: Iterable[Links]) -> Groups:
    nothing = np.zeros(0, np.uint64)
    ids, (left, right) = _numbered(joined([Links(nothing, nothing), *pieces]))
    return Groups(ids, ids[merge(np.arange(len(ids)), left, right)])


def _by_kind(tables: Iterable[Any]) -> dict[type, Any]:
    """Joins the tables of each type."""
    pieces = defaultdict(list)
    for table in tables:
        pieces[type(table)].append(table)
    return {kind: joined(some) for kind, some in pieces.items()}


def _numbered(links: Links) -> tuple[np.ndarray, np.ndarray]:
    """Gives the ids that occur, in order, and both columns as places among them."""
    ids, places = np.unique(np.concatenate(links), return_inverse=True)
    return ids, places.reshape(2, len(links.left))
