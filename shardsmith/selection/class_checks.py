"""Saying which classes were found, and warning of those that look like a misreading."""

import logging

from shardsmith.common.names import some_of
from shardsmith.common.text import counted
from shardsmith.core.catalog import Catalog
from shardsmith.core.recipe import Check

logger = logging.getLogger(__name__)

_ENOUGH_TO_JUDGE = 20  # classes


class ReviewClasses(Check):
    """It never stops a run, since datasets with one image a class, or with other classes in each split, are real."""

    def before(self, catalog: Catalog) -> None:
        sizes = catalog.census.class_sizes
        if not (names := sorted(catalog.census.classes, key=catalog.classes.__getitem__)):
            return
        logger.info("Found %s: %s.", counted(len(names), "class", "classes"), some_of([repr(n[:40]) for n in names]))
        if len(names) >= _ENOUGH_TO_JUDGE and len(names) > 0.9 * sizes.total():
            message = "There are %s for %s. Check that they are classes, and not names or captions."
            logger.warning(message, counted(len(names), "class", "classes"), counted(sizes.total(), "label"))
        learnt = {name for split, name in sizes if split == "train"}
        shares = {split for split, name in sizes if name in learnt}
        if learnt and (apart := sorted({split for split, _ in sizes} - shares)):
            logger.warning("No class of %s is in train. Check that the splits spell their classes alike.", apart[0])
