"""Finds each picture's nearest others, of which none is its copy or comes from its image."""

from dataclasses import dataclass

import numpy as np

from shardsmith.common.arrays import number_rows, turns

_AXES = 128
_ROWS_AN_AXIS = 8  # with fewer, it is noise
_NEIGHBOURS = 24
_VOTERS = 4  # of one group and class. More would crowd out all other neighbours
_ROWS_FOR_AXES = 50_000
_ROWS_AT_ONCE = 16_384

_EXACT_UP_TO = 20_000
_LIST_SIZE = 256  # so that a search costs the same however many vectors there are
_PROBED_LISTS = 8
_TRAINING_ROWS_A_LIST = 40


@dataclass(frozen=True)
class Space:
    vectors: np.ndarray
    mean: np.ndarray
    weights: np.ndarray  # of each picture as a witness. Those of one group and class have one between them
    neighbours: np.ndarray  # each picture's, nearest first, with -1 in the places of those that may not vote
    cosines: np.ndarray  # along the principal axes

    def centred(self, rows: np.ndarray) -> np.ndarray:
        return _unit(self.vectors[rows] - self.mean)


def map_out(vectors: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Space:
    """Searches along the principal axes, half whitened, so that a few strong ones do not decide everything."""
    kinds = number_rows(groups, labels)
    is_voter = turns(kinds) < _VOTERS
    voters = np.flatnonzero(is_voter)
    weights = np.where(is_voter, 1 / np.bincount(kinds).clip(max=_VOTERS)[kinds], 0).astype(np.float32)

    sample = vectors[voters[:: -(-len(voters) // _ROWS_FOR_AXES)]].astype(np.float32)
    sample -= (mean := sample.mean(0))
    variances, axes = np.linalg.eigh((sample.T @ sample).astype(float))
    count = min(_AXES, max(2, len(sample) // _ROWS_AN_AXIS))
    axes = (axes[:, -count:] / variances[-count:].clip(1e-6) ** 0.25).astype(np.float32)
    points = np.empty((len(vectors), axes.shape[1]), np.float32)
    for rows in blocks(np.arange(len(vectors))):
        points[rows] = _unit((vectors[rows] - mean) @ axes)

    cosines, found = _nearest(points, points[voters])
    for rows in blocks(np.arange(len(vectors))):
        near = voters[found[rows]]
        found[rows] = np.where((found[rows] >= 0) & (groups[near] != groups[rows, None]), near, -1)
    return Space(vectors, mean, weights, found, cosines.clip(-1, 1))


def blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


def _nearest(queries: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the greatest inner products and their rows of `among`. Where there are too few, the row is -1."""
    import faiss

    if len(among) <= _EXACT_UP_TO:
        return faiss.knn(queries, among, _NEIGHBOURS, faiss.METRIC_INNER_PRODUCT)
    index = faiss.index_factory(among.shape[1], f"IVF{len(among) // _LIST_SIZE},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid = _TRAINING_ROWS_A_LIST
    index.cp.niter = 5
    index.train(among)
    index.add(among)
    index.nprobe = _PROBED_LISTS
    closeness, lists = index.quantizer.search(queries, _PROBED_LISTS)
    products, rows = np.empty((len(queries), _NEIGHBOURS), np.float32), np.empty((len(queries), _NEIGHBOURS), np.int32)
    order = np.argsort(lists[:, 0], kind="stable")  # queries that follow each other then find their lists in the cache
    for some in blocks(order):
        products[some], rows[some] = index.search_preassigned(queries[some], _NEIGHBOURS, lists[some], closeness[some])
    return products, rows
