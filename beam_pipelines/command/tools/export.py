"""Writes a dataset out again as class folders, YOLO, COCO or Parquet. Images keep their stored bytes."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from beam_pipelines.command import arguments, help_pages, json_output, running
from beam_pipelines.runners.runnable import ToolJob
from shardsmith import flags
from shardsmith.common.text import counted
from shardsmith.flags import REQUIRED, flag

if TYPE_CHECKING:
    from shardsmith.export.exporting import ExportPlan

logger = logging.getLogger(__name__)


def _names(value: str | Sequence[str]) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    return tuple(dict.fromkeys(filter(None, map(str.strip, names))))


@dataclass(frozen=True, kw_only=True)
class Export(ToolJob):
    name = "export"

    input: str = flag(REQUIRED, "the dataset's folder, or DATASET@VERSION", flags.path)
    output: str = flag(REQUIRED, "a new or empty folder", flags.path)
    to: str = flag(REQUIRED, "the format", flags.one_of("folders", "yolo", "coco", "parquet"))
    split: Sequence[str] = flag("", "the splits to export (default: all)", _names, metavar="A,B")
    without: Sequence[str] = flag("", "fields to leave out, such as masks or a column", _names, metavar="A,B")

    @functools.cached_property
    def plan(self) -> "ExportPlan":
        from shardsmith.export.exporting import plan_export  # late, so that `--help` loads no NumPy

        return plan_export(self.input, self.output, self.to, self.split, self.without)

    def transform(self, run_id: str) -> Any:
        from transforms.export import ExportDataset

        return ExportDataset(self.plan, run_id)


def parse(words: Sequence[str]) -> tuple[Export, list[str]]:
    declared = flags.flags_of(Export)
    given, beam_words = arguments.JobParser("export", __doc__, declared, {help_pages.COMMON: list(declared)}).read(
        words
    )
    unset: dict[str, Any] = dict.fromkeys(declared)
    return Export(**unset | given), beam_words


def main(words: Sequence[str]) -> None:
    with json_output.document(json_output.is_asked_for(words)) as document:
        job, beam_words = parse(words)
        target = job.plan.target
        if (outcome := running.run_tool(job, beam_words, document)) is None:
            return
        ids = {target.classes[label]: number for label, number in target.ids().items()}
        document |= {"action": "exported", "output": job.output, "to": job.to, "records": outcome, "classes": ids}
        counts = ", ".join(f"{counted(records, 'record')} of {split}" for split, records in outcome.items())
        logger.info("Exported %s to %s.", counts, job.output)
        if moved := [(label, number) for label, number in target.ids().items() if label != number]:
            label, number = moved[0]
            message = "This format numbers classes its own way: %r is %d there, and %d in the dataset."
            logger.info(message, target.classes[label], number, label)
