"""Says how likely each label is to be wrong, from two opinions that have seen neither it nor its copies' labels.

One is the vote of the neighbours, and the other a ridge regression. How far to trust each, and how many labels are
wrong, is fitted to the dataset itself. So classes that the model cannot tell apart give few findings, not false ones.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from shardsmith.audit.neighbours import Space
from shardsmith.common.arrays import first_alike

_FOLDS = 20
_PENALTY = 1.0
_TEMPERATURE = 0.1  # of the votes, in cosines
_RIVALS = 7  # other classes that are weighed for each picture; the rest count as having no evidence
_LEAST_CLASS = 4  # different images. A smaller class has too few to speak for its own
_LOOK_ALIKES = 10  # a wrong label is taken to be one of so many, as people confuse some classes and not all
_PLAIN = 0.8  # the lead of one class over the next, of the 2 that both opinions can give
_PRECISION, _LEAST_CHANCE = 0.89, 0.25  # that the whole list, and its last entry, should have
_FITTED_ROWS = 20_000
_CELLS_AT_ONCE = 1 << 22
# A small dataset keeps to these: the two opinions' weights, and the logit of the share of wrong labels.
_PRIOR, _PRIOR_DEVIATION = np.array([8, 1, -3]), np.array([3, 3, 1])
_BOUNDS = [(0, 30), (0, 10), (-7, 0)]


class LabelOdds(NamedTuple):
    odds: np.ndarray  # logarithms of the odds that a label is wrong, less the cut; -inf where it is not judged
    suggested: np.ndarray


def doubt_labels(space: Space, labels: np.ndarray, groups: np.ndarray) -> LabelOdds:
    """Takes each picture's class, or -1 if it has none."""
    doubts = LabelOdds(np.full(len(labels), -np.inf), np.full(len(labels), -1))
    known = np.flatnonzero(labels >= 0)
    classes, own = np.unique(labels[known], return_inverse=True)
    images = known[np.unique(first_alike(groups[known], own))]
    sizes = np.bincount(np.searchsorted(classes, labels[images]))
    is_judged = sizes[own] >= _LEAST_CLASS
    if len(classes) < 2 or not is_judged.any():
        return doubts
    numbers = np.full(len(labels), -1)
    numbers[known] = own
    rows = known[is_judged]
    candidates, evidence = (each[rows] for each in _gather_evidence(space, numbers, groups, len(classes)))
    habits = _habits(candidates, evidence, groups[rows], len(classes))
    sample = slice(None, None, -(-len(rows) // _FITTED_ROWS))
    fitted = _fit(evidence[sample], habits[sample], len(classes))
    chances = _chances(evidence, fitted, len(classes))
    slips = np.exp(fitted[-1]) * (1 - chances[:, 0]) / min(len(classes) - 1, _LOOK_ALIKES)
    odds = np.log((slips + (chances * habits).sum(1)).clip(1e-30) / chances[:, 0].clip(1e-30))
    best = chances.argmax(1)
    odds -= _cut(odds[best > 0])
    doubts.odds[rows] = np.where(best > 0, odds, odds.clip(max=0))  # a finding needs a better class to suggest
    doubts.suggested[rows] = classes[candidates[np.arange(len(rows)), best]]
    return doubts


def _cut(odds: np.ndarray) -> float:
    """Gives even odds, or longer ones if the list would still be expected to have `_PRECISION`."""
    ordered = -np.sort(-odds)
    is_precise = np.cumsum(special.expit(ordered)) >= _PRECISION * np.arange(1, len(odds) + 1)
    return max(ordered[is_precise].min(initial=0) - 0.01, special.logit(_LEAST_CHANCE))


def _gather_evidence(space: Space, labels: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives each picture's own class and then its likeliest others, with what the two opinions say for each."""
    width = min(count, 1 + _RIVALS)
    candidates, evidence = np.zeros((len(labels), width), np.int32), np.zeros((len(labels), width, 2), np.float32)
    for rows, predicted in _cross_predict(space, labels, groups, count):
        votes = _votes(space, rows, labels, count)
        liking = predicted + votes / votes.sum(1, keepdims=True).clip(1e-9)
        liking[np.arange(len(rows)), labels[rows]] = np.inf
        best = np.argpartition(-liking, (0, width - 1), axis=1)[:, :width]
        candidates[rows] = best
        evidence[rows, :, 0] = np.take_along_axis(predicted, best, 1)
        evidence[rows, :, 1] = np.log1p(np.take_along_axis(votes, best, 1))
    return candidates, evidence


def _votes(space: Space, rows: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Gives each class's votes, of which the farthest neighbour has one."""
    near, cosines = space.neighbours[rows], space.cosines[rows]
    farthest = np.where(near >= 0, cosines, 1).min(1, keepdims=True)
    at = np.nonzero((near >= 0) & (labels[near] >= 0))
    weights = np.exp((cosines - farthest)[at] / _TEMPERATURE) * space.weights[near[at]]
    return sparse.coo_array((weights, (at[0], labels[near[at]])), (len(rows), count)).toarray()


def _cross_predict(
    space: Space, labels: np.ndarray, groups: np.ndarray, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields rows, and their classes in 0..1 by a regression on the other folds. A group is in one fold."""
    known = np.flatnonzero(labels >= 0)
    _, firsts, owners = np.unique(groups[known], return_index=True, return_inverse=True)
    turns = np.argsort(np.argsort(labels[known[firsts]], kind="stable"))  # so that each class is spread over the folds
    folds = [known[turns[owners] % _FOLDS == number] for number in range(min(_FOLDS, len(firsts)))]

    def inputs(rows: np.ndarray) -> np.ndarray:
        return np.pad(space.centred(rows), ((0, 0), (0, 1)), constant_values=1)

    def sums(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        roots = np.sqrt(space.weights[rows])
        weighted = inputs(rows) * roots[:, None]
        targets = sparse.csr_array((roots, (labels[rows], np.arange(len(rows)))), (count, len(rows)))
        return (weighted.T @ weighted).astype(float), (targets @ weighted).T.astype(float)

    squares = np.diag([*[_PENALTY] * space.vectors.shape[1], 1e-3])  # the intercept is all but free
    products = np.zeros((len(squares), count))
    for own_squares, own_products in map(sums, folds):
        squares += own_squares
        products += own_products
    for fold, (own_squares, own_products) in zip(folds, map(sums, folds), strict=True):
        solution = np.linalg.solve(squares - own_squares, products - own_products).astype(np.float32)
        for rows in np.array_split(fold, -(-len(fold) * count // _CELLS_AT_ONCE)):
            yield rows, (inputs(rows) @ solution).clip(0, 1)


def _habits(candidates: np.ndarray, evidence: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Gives, for each rival, the share of other images that are plainly of that class and have this picture's label.

    Without it, a mistake that is made again and again would pass for a likeness of the two classes.
    """
    votes = np.expm1(evidence[..., 1])
    liking = evidence[..., 0] + votes / votes.sum(1, keepdims=True).clip(1e-9)
    second, first = np.sort(liking)[:, -2:].T
    best, own = candidates[np.arange(len(liking)), liking.argmax(1)], candidates[:, 0]
    is_plain = first - second > _PLAIN
    counted = np.flatnonzero(is_plain)[np.unique(first_alike(groups[is_plain], best[is_plain], own[is_plain]))]
    pairs = sparse.csr_array((np.ones(len(counted)), (best[counted], own[counted])), (count, count))
    alike = pairs[candidates.ravel(), np.repeat(own, candidates.shape[1])].reshape(candidates.shape)
    others = alike - (is_plain[:, None] & (candidates == best[:, None])) - 0.5  # one other may be chance
    others[:, 0] = 0
    return others.clip(0) / pairs.sum(1).clip(1)[candidates]


def _chances(evidence: np.ndarray, fitted: np.ndarray, count: int) -> np.ndarray:
    """Gives the chance that each candidate is the true class."""
    strengths = np.exp(evidence @ fitted[:2])
    return strengths / (strengths.sum(1, keepdims=True) + count - evidence.shape[1])


def _fit(evidence: np.ndarray, habits: np.ndarray, count: int) -> np.ndarray:
    """Finds the values like `_PRIOR` that best explain the labels, of which some share were drawn at random."""

    def loss(fitted: np.ndarray) -> float:
        chances, noise = _chances(evidence, fitted, count), special.expit(fitted[-1])
        right = chances[:, 0]
        likelihood = (1 - noise) * right + noise * (1 - right) / (count - 1) + (chances * habits).sum(1)
        return np.square((fitted - _PRIOR) / _PRIOR_DEVIATION).sum() / 2 - np.log(likelihood).sum()

    return optimize.minimize(loss, _PRIOR, bounds=_BOUNDS).x.round(2)  # rounded, so that last bits move no score
