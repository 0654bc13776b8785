"""Holds the Numberings, which are the ways in which classes get their ids."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shardsmith.common.alerts import warn
from shardsmith.core.class_ids import whole_number
from shardsmith.core.objects import VOC_CLASSES
from shardsmith.core.statistics import ClassStats, ListingStats
from shardsmith.errors import UsageError
from shardsmith.formats import class_maps, label_map


def number_classes(names: Iterable[str], taken: Mapping[str, int], first: int) -> dict[str, int]:
    """Keeps the ids that are taken and numbers the other names in sorted order."""
    new = sorted(set(names) - set(taken))
    start = max(taken.values(), default=first - 1) + 1
    return dict(taken) | {name: start + position for position, name in enumerate(new)}


def from_zero(stats: ListingStats, taken: Mapping[str, int]) -> dict[str, int]:
    return number_classes(stats.classes, taken, 0)


@dataclass(frozen=True)
class FromOffset:
    first: int
    dataset: str

    def __call__(self, stats: ListingStats, taken: Mapping[str, int]) -> dict[str, int]:
        if declared := stats[ClassStats].declared_ids:
            return dict(taken) | {name: self.first + label for name, label in declared.items()}
        numbers = {name: whole_number(name) for name in {*stats.classes, *taken}}
        stated = {name: self.first + number for name, number in numbers.items() if number is not None}
        are_distinct = len(set(stated.values())) == len(numbers)  # unlike 1 and 01
        if stats[ClassStats].are_ids and are_distinct and taken.items() <= stated.items():
            return stated
        first = min(taken.values(), default=self.first)
        if first != self.first and not taken.items() & stated.items():
            raise UsageError(f"The other parts of {self.dataset} number their classes from --label_offset {first}.")
        ids = number_classes(stats.classes, taken, first)
        if len(stated) == len(numbers) and (odd := [name for name, label in ids.items() if label != numbers[name]]):
            message = "Classes are names, even if numbers: %r has the id %d. To choose the ids, give --classes."
            warn(message, odd[0], ids[odd[0]])
        return ids


def for_objects(stats: ListingStats, taken: Mapping[str, int]) -> dict[str, int]:
    """Takes the ids that the input declares, or VOC's for VOC's own classes. Otherwise it counts from 1."""
    declared = stats[ClassStats].declared_ids
    if stats[ClassStats].are_ids and all(map(str.isdecimal, stats.classes)):  # they start from the background's id
        declared = {name: int(name) + 1 for name in stats.classes}
    if declared is None:
        is_voc = stats.classes <= VOC_CLASSES.keys() and taken.items() <= VOC_CLASSES.items()
        return VOC_CLASSES if is_voc and stats.classes else number_classes(stats.classes, taken, 1)
    if None in declared.values():
        return number_classes(declared, taken, 1)
    if odd := [name for name, label in declared.items() if not 0 < label <= label_map.LARGEST_ID]:
        message = "Class %r has the id %d, which the Object Detection API refuses. --classes numbers them from 1."
        warn(message, odd[0], declared[odd[0]])
    return {**taken, **declared}


def for_label_vectors(stats: ListingStats, taken: Mapping[str, int]) -> dict[str, int]:
    new = sorted(stats.classes - taken.keys(), key=class_maps.label_of)
    return dict(taken) | {name: label for label, name in enumerate(new, max(taken.values(), default=-1) + 1)}
