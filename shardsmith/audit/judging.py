"""Decides which pictures to list, and for what, from their vectors, labels and blur alone."""

from typing import NamedTuple

import numpy as np
from scipy import special

from shardsmith.audit import neighbours
from shardsmith.audit.labels import doubt_labels
from shardsmith.audit.neighbours import Space
from shardsmith.dataset.findings import Flaw

_EVIDENCE = 5  # neighbours
_LEAST_IMAGES = 20  # that can show what is usual
_OUTLYING = 3.5  # times as far beyond the median distance as the ninth decile is
_LEAST_SPREAD = 0.02  # of those distances, in cosines
_BLURRED = 1.5  # pixels, as `blur_of` counts them
_TIMES_THE_USUAL_BLUR = 2
_ODDS_A_POINT = 4  # spreads the scores over 0.5 to 1, where chances would all be near 1


class Verdict(NamedTuple):
    row: int
    flaw: Flaw
    score: float
    suggested: int  # or -1
    neighbours: dict[int, float]  # each row's cosine, the nearest first


def judge(vectors: np.ndarray, labels: np.ndarray, groups: np.ndarray, blur: np.ndarray) -> list[Verdict]:
    """Gives the most doubtful first, with scores above one half.

    Vectors have length 1. A label of -1 is none. Pictures of one group are no evidence about each other.
    """
    if not len(vectors):
        return []
    space = neighbours.map_out(vectors, labels, groups)
    near, cosines = _evidence(space)
    doubts = doubt_labels(space, labels, groups)
    scores = {  # a picture gets the first that holds, since each can cause those after it
        Flaw.BLURRED: _beyond(blur, max(_BLURRED, _TIMES_THE_USUAL_BLUR * np.percentile(blur, 50))),
        Flaw.OUTLIER: _outlying(cosines) if len(np.unique(groups)) >= _LEAST_IMAGES else np.zeros(len(vectors)),
        Flaw.WRONG_LABEL: special.expit(doubts.odds / _ODDS_A_POINT),
    }
    verdicts: dict[int, Verdict] = {}
    for flaw, score in scores.items():
        for row in np.flatnonzero(score > 0.5).tolist():
            suggested = int(doubts.suggested[row]) if flaw == Flaw.WRONG_LABEL else -1
            shown = {
                other: cosine
                for other, cosine in zip(near[row].tolist(), cosines[row].tolist(), strict=True)
                if other >= 0
            }
            verdicts.setdefault(row, Verdict(row, flaw, round(float(score[row]), 3), suggested, shown))
    return sorted(verdicts.values(), key=lambda verdict: (-verdict.score, verdict.row))


def _evidence(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """Gives the first few neighbours with the cosines of the model's own vectors, which are NaN where there is none."""
    near = np.take_along_axis(space.neighbours, np.argsort(space.neighbours < 0, 1, kind="stable")[:, :_EVIDENCE], 1)
    cosines = np.empty(near.shape, np.float32)
    for rows in neighbours.blocks(np.arange(len(near))):
        cosines[rows] = np.einsum("nd,nkd->nk", space.vectors[rows].astype(np.float32), space.vectors[near[rows]])
    cosines[near < 0] = np.nan
    order = np.argsort(-cosines, 1, kind="stable")
    return np.take_along_axis(near, order, 1), np.take_along_axis(cosines.clip(-1, 1), order, 1)


def _outlying(cosines: np.ndarray) -> np.ndarray:
    distances = 1 - cosines.mean(1)
    usual, high = np.nanpercentile(distances, (50, 90))
    return _beyond(np.nan_to_num(distances - usual).clip(0), _OUTLYING * max(high - usual, _LEAST_SPREAD))


def _beyond(values: np.ndarray, limit: float) -> np.ndarray:
    """Gives scores that pass one half at the limit."""
    return values / (values + limit)
