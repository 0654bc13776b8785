"""Reads the ways in which a table that has a column for each class says yes and no."""

import re
from collections.abc import Collection

_WORDS = dict.fromkeys(("true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero"), 1.0)
_WORDS |= dict.fromkeys(("false", "f", "no", "n", "", "nan", "falsch", "faux", "falso"), 0.0)
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d{1,2})?", re.IGNORECASE | re.ASCII)


def as_number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if len(cell) < 50 and _NUMBER.fullmatch(cell) else None


def read_marks(cells: Collection[str]) -> dict[str, bool] | None:
    """Says of each cell whether it means yes, or gives None unless they all mean yes or no.

    -1 is no, as in CelebA, unless 0 is there too: then it is a third answer.
    """
    if {"x", "y"} <= {cell.lower() for cell in cells}:  # no table has two letters for yes
        return None
    meanings = {cell: _WORDS.get(cell.lower(), as_number(cell)) for cell in cells}
    written = {meaning for cell, meaning in meanings.items() if cell}
    return (
        {cell: meaning == 1 for cell, meaning in meanings.items()} if written <= {0, 1} or written <= {-1, 1} else None
    )
