"""What a source can say of its classes' ids."""

from shardsmith.core.samples import Fact

CLASSES_ARE_IDS = Fact("classes_are_ids", True)
"""A class that is a number has that number for its id."""
