"""Makes the recipe of `classification` for rows that come from a user's pipeline."""

import os
from dataclasses import replace
from typing import Any

from shardsmith import flags
from shardsmith.core.recipe import Recipe
from shardsmith.errors import UsageError
from shardsmith.jobs.classification import Classification, label_table

_INPUT = "the rows"  # stands in the manifest and in messages, where a path would
_NOT_FOR_ROWS = {"input", "output", "input_format", "text_encoding"}


def recipe_for_rows(output: str, **settings: Any) -> Recipe:
    """Makes the recipe, whose source is a LabelTable without a file.

    Relative paths start at `image_root`, or in the working folder.
    """
    if unknown := sorted(settings.keys() - (flags.flags_of(Classification).keys() - _NOT_FOR_ROWS)):
        raise UsageError(
            f"WriteDataset takes no {unknown[0]!r}. See `shardsmith classification --help` for its keywords."
        )
    root = settings.pop("image_root", None) or os.getcwd()
    job = Classification(input=root, image_root=root, output=output, input_format="table", **settings)
    return replace(job.recipe(), input=_INPUT, source=replace(label_table(job), path=_INPUT))
