"""Orders a folder's frames by the numbers in their names."""

import itertools
import re
import statistics
from collections import Counter
from collections.abc import Sequence

from shardsmith.errors import ShardsmithError

_GAP = 1.5  # times the usual step between frames' numbers
_DECIMAL = re.compile(r"([0-9]{1,100})(?:[.,]([0-9]{1,100}))?")
_DATE = re.compile(r"[0-9][.,][0-9]+[.,][0-9]")


def number_frames(folder: str, stems: Sequence[str]) -> dict[str, int]:
    """Gives each frame's number, in order, leaving out names that have more or fewer numbers in them than most.

    Of several numbers in a name, the frame's is the first that always rises. Failing that, frames count from 0.
    """
    if timed := _by_seconds(stems):
        return timed
    found = {stem: tuple(map(int, re.findall("[0-9]+", stem))) for stem in stems}
    usual = _usual([len(numbers) for numbers in found.values()])
    ordered = sorted((numbers, stem) for stem, numbers in found.items() if len(numbers) == usual)
    for (numbers, stem), (next_numbers, next_stem) in itertools.pairwise(ordered):
        if numbers and numbers == next_numbers:
            raise same_number(folder, stem, next_stem)
    columns = zip(*(numbers for numbers, _ in ordered), strict=True)
    rising = (column for column in columns if column[-1] < 1 << 63 and _rises(column))
    if len(ordered) == 1 and usual:  # every number rises; the last is the likeliest
        return {ordered[0][1]: ordered[0][0][-1] % (1 << 63)}
    return dict(zip((stem for _, stem in ordered), next(rising, range(len(ordered))), strict=True))


def _usual(lengths: Sequence[int]) -> int:
    counts = Counter(filter(None, lengths))
    return min(counts, key=lambda length: (-counts[length], length), default=0)


def _rises(numbers: Sequence[int]) -> bool:
    return all(map(int.__lt__, numbers, numbers[1:]))


def _by_seconds(stems: Sequence[str]) -> dict[str, int] | None:
    """Counts frames from 0, skipping over gaps, if their names have decimals that do not sort as whole numbers do."""
    found = {stem: _DECIMAL.findall(stem) for stem in stems if not _DATE.search(stem)}
    usual = _usual([len(numbers) for numbers in found.values()])
    found = {stem: numbers for stem, numbers in found.items() if len(numbers) == usual}
    columns = list(zip(*found.values(), strict=True))
    uneven = [column for column in columns if len({len(fraction) for _, fraction in column}) > 1]
    if 2 * len(found) <= len(stems) or not uneven or any(map(_is_counter, uneven)):
        return None
    *ordered, names = zip(*sorted(zip(*map(_scaled, columns), found, strict=True)), strict=True)
    if len(set(zip(*ordered, strict=True))) < len(names):
        return None
    times = next(filter(_rises, ordered), None)
    return dict(zip(names, slots(times) if times else range(len(names)), strict=True))


def _scaled(decimals: Sequence[tuple[str, str]]) -> list[int]:
    """Makes whole numbers of the decimals, with a digit to spare so that `slots` takes none for consecutive."""
    digits = max(len(fraction) for _, fraction in decimals) + 1
    return [int(whole + fraction.ljust(digits, "0")) for whole, fraction in decimals]


def _is_counter(decimals: Sequence[tuple[str, str]]) -> bool:
    """Tells the second number of 1.9, 1.10, 1.11 from a fraction, by which reading gives the more even steps."""
    if any(not fraction or (fraction.startswith("0") and fraction != "0") for _, fraction in decimals):
        return False
    if any(len(fraction) > 1 and fraction.endswith("0") for _, fraction in decimals):
        return True
    pairs = itertools.pairwise(sorted((int(whole), int(fraction)) for whole, fraction in decimals))
    as_counter = Counter(after[1] - before[1] for before, after in pairs if before[0] == after[0])
    as_times = Counter(after - before for before, after in itertools.pairwise(sorted(_scaled(decimals))))
    evenness = max(as_counter.values(), default=0)
    return evenness > max(as_times.values()) and 2 * evenness > as_counter.total()


def same_number(folder: str, first: str, second: str) -> ShardsmithError:
    return ShardsmithError(
        f"{first} and {second} in {folder} have the same frame number. Give each recording a folder "
        "of its own, or choose one with a glob."
    )


def slots(numbers: Sequence[int]) -> list[int]:
    """Counts frames from 0, skipping over gaps. Numbers may go up in any step, even a jittery one as times do."""
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    usual = 1 if 1 in steps or not steps else statistics.median_low(steps)
    return [0, *itertools.accumulate(max(2, round(step / usual)) if step > _GAP * usual else 1 for step in steps)]
