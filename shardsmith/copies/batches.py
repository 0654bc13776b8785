"""The search in steps that each see one share of the images, for `transforms.copies` to put shuffles between.

Steps yield (share, table). The groups are those of `search.group_copies`, whatever the number of shares.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.copies import candidates, search
from shardsmith.copies.candidates import Candidates, Hashes
from shardsmith.copies.columns import joined, shared_out, taken
from shardsmith.copies.verdict import are_copies

_MOST_SHARES = 4096


class Signed(NamedTuple):
    """A batch of images to search among."""

    ids: np.ndarray  # distinct uint64, of the caller's choosing
    digests: np.ndarray  # the first 64 bits of the content's SHA-256, or 0
    signatures: np.ndarray  # all zero where there is none; without columns to find exact copies only


class Groups(NamedTuple):
    """The images that have a copy, in the order of their ids."""

    ids: np.ndarray
    leaders: np.ndarray  # the least id in each one's group

    def leaders_of(self, ids: np.ndarray) -> np.ndarray:
        """An image without a copy is its own leader."""
        ids = np.asarray(ids, np.uint64)
        if not len(self.ids):
            return ids
        places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        return np.where(self.ids[places] == ids, self.leaders[places], ids)


class Keyed(NamedTuple):
    keys: np.ndarray  # digests, or the names of signatures
    ids: np.ndarray
    signatures: np.ndarray


class Asked(NamedTuple):
    """Pairs that await a verdict: the name of the earlier image, and all of the later one."""

    earlier: np.ndarray
    ids: np.ndarray
    signatures: np.ndarray


class Links(NamedTuple):
    """Pairs of ids that belong to one group."""

    left: np.ndarray
    right: np.ndarray


def count_shares(images: int, images_per_share: int) -> int:
    return min(images // images_per_share + 1, _MOST_SHARES)


def by_digest(batch: Signed, shares: int) -> Iterator[tuple[int, Keyed]]:
    known = taken(Keyed(batch.digests, batch.ids, batch.signatures[:, :0]), batch.digests != 0)
    return shared_out(known, known.keys, shares)


def by_name(batch: Signed, shares: int) -> Iterator[tuple[int, Keyed]]:
    signed = taken(batch, np.flatnonzero(batch.signatures.any(1)))
    names = search.names_of(signed.signatures)
    return shared_out(Keyed(names, signed.ids, signed.signatures), names, shares)


def link_equals(images: Keyed) -> Links:
    return Links(*search.equal_pairs(images.keys, images.ids))


def distinct(images: Keyed) -> Keyed:
    """Keeps one image for each signature, in the order of the names."""
    return taken(images, np.unique(images.keys, return_index=True)[1])


def by_bucket(images: Keyed, shares: int) -> Iterator[tuple[int, Hashes]]:
    return candidates.hashes_by_bucket(images.keys, images.signatures, shares)


def search_bucket(pieces: Iterable[Hashes], shares: int) -> Iterator[tuple[int, Candidates]]:
    """Sends each candidate pair to the share that has its later image."""
    bucket = joined(pieces)
    pairs = candidates.find_candidates(taken(bucket, np.argsort(bucket.names, kind="stable")))
    return shared_out(pairs, pairs.later, shares)


def ask(images: Keyed, pieces: Sequence[Candidates], shares: int) -> Iterator[tuple[int, Asked]]:
    """Sends each image's closest pairs, with its signature, to the share that has the earlier image."""
    if pieces:
        pairs = candidates.closest(pieces)
        later = taken(images, np.searchsorted(images.keys, pairs.later))
        yield from shared_out(Asked(pairs.earlier, later.ids, later.signatures), pairs.earlier, shares)


def answer(images: Keyed, pieces: Sequence[Asked]) -> Iterator[Links]:
    if not pieces:
        return
    asked = joined(pieces)
    rows = np.searchsorted(images.keys, asked.earlier)
    ids, (later, earlier) = _numbered(Links(asked.ids, images.ids[rows]))

    def judge(some: np.ndarray) -> np.ndarray:
        return are_copies(asked.signatures[some], images.signatures[rows[some]])

    leaders = ids[search.confirm(np.arange(len(ids)), later, earlier, judge)]
    yield taken(Links(leaders, ids), leaders != ids)


def to_groups(pieces: Iterable[Links]) -> Groups:
    nothing = np.zeros(0, np.uint64)
    ids, (left, right) = _numbered(joined([Links(nothing, nothing), *pieces]))
    return Groups(ids, ids[search.merge(np.arange(len(ids)), left, right)])


def _numbered(links: Links) -> tuple[np.ndarray, np.ndarray]:
    """Gives the ids that occur, in order, and both columns as places among them."""
    ids, places = np.unique(np.concatenate(links), return_inverse=True)
    return ids, places.reshape(2, len(links.left))
