"""Says which splits and classes were found, and warns of classes that look like a misreading."""

import logging

from shardsmith.common.alerts import warn
from shardsmith.common.names import some_of
from shardsmith.common.text import counted
from shardsmith.core.class_ids import lookalikes
from shardsmith.core.recipe import Check
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import ClassStats

logger = logging.getLogger(__name__)

_ENOUGH_TO_JUDGE = 20  # classes
_NO_VALUE = frozenset(("NA", "N/A", "n/a", "#N/A", "nan", "NaN", "null", "NULL", "<NA>"))  # as programs write it


class SayWhatWasFound(Check):
    """Logs the splits, and the classes in the order of their ids. It warns of two classes that look alike."""

    def before(self, run_plan: RunPlan) -> None:
        splits = run_plan.stats.splits
        names = sorted(run_plan.stats.classes, key=lambda name: (run_plan.classes.get(name, 0), name))
        classes = f", and {counted(len(names), 'class', 'classes')}: {some_of([repr(name[:40]) for name in names])}"
        logger.info(
            "Found the split%s %s%s.", "s" if len(splits) > 1 else "", some_of(splits, 8), (classes if names else "")
        )
        if 0 < len(names) < len(run_plan.classes):
            logger.info("They keep their ids in a list of %d classes, which is stored whole.", len(run_plan.classes))
        if not run_plan.stats[ClassStats].told_lookalikes and (pair := lookalikes(names)):
            warn("%a and %a look alike, but are two classes. If they are one, spell them alike.", *pair)


class ReviewClasses(Check):
    """Warns of classes that look like a misreading.

    It never stops a run, since datasets with one image a class, or with other classes in each split, are real.
    """

    def before(self, run_plan: RunPlan) -> None:
        names, sizes = run_plan.stats.classes, run_plan.stats.class_sizes
        if len(names) >= _ENOUGH_TO_JUDGE and len(names) > 0.9 * sizes.total():
            message = "There are %s for %s. Check that they are classes, and not names or captions."
            warn(message, counted(len(names), "class", "classes"), counted(sizes.total(), "label"))
        if blanks := sorted(names & _NO_VALUE):
            warn("%r is taken for a class. If it stands for no label, leave it out with --classes.", blanks[0])
        learnt = {name for split, name in sizes if split == "train"}
        shares = {split for split, name in sizes if name in learnt}
        if learnt and (apart := sorted({split for split, _ in sizes} - shares)):
            warn("No class of %s is in train. Check that the splits spell their classes alike.", apart[0])
