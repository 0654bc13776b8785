"""Finds wrong labels, outliers and blurred images with a pretrained model. It changes no record."""

import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from beam_pipelines.command import arguments, json_output, running
from beam_pipelines.runners.runnable import ToolJob
from shardsmith import flags
from shardsmith.common.text import counted
from shardsmith.dataset import snapshots
from shardsmith.flags import REQUIRED, flag
from shardsmith.ops import networks

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "timm/vit_small_patch14_dinov2.lvd142m"


@dataclass(frozen=True, kw_only=True)
class AuditJob(ToolJob):
    name = "audit"

    output: str = flag(REQUIRED, "the dataset's folder", flags.path)
    version: str | None = flag(None, "a number or a tag", str)
    model: str = flag(
        DEFAULT_MODEL, "a timm model's name on Hugging Face, or its folder", networks.source_of, metavar="M"
    )
    size: tuple[int, int] | None = flag(
        None, "that the model sees (default: 224x224)", flags.height_and_width, metavar="HxW"
    )

    @property
    def dataset(self) -> str:
        return f"{self.output}@{self.version}" if self.version else self.output

    def transform(self, run_id: str) -> Any:
        from transforms.auditing import AuditDataset

        return AuditDataset(self.dataset, self.model, self.size, run_id)


def parse(words: Sequence[str]) -> tuple[AuditJob, list[str]]:
    declared = {name: each for name, each in flags.flags_of(AuditJob).items() if name != "version"}
    given, beam_words = arguments.parse_for_dataset("audit", __doc__, declared, words)
    given["output"], given["version"] = snapshots.split_version(flags.path(given["output"]))
    return AuditJob(**given), beam_words


def main(words: Sequence[str]) -> None:
    with json_output.document(json_output.is_asked_for(words)) as document:
        job, beam_words = parse(words)
        if (outcome := running.run_tool(job, beam_words, document)) is None:
            return
        document |= outcome
        for line in _lines(outcome):
            logger.info("%s", line)
        if count := outcome["undecodable"]:
            message = "Left out %s. `shardsmith verify %s --decode` names them."
            logger.warning(
                message,
                counted(count, "image that does not decode", "images that do not decode"),
                shlex.quote(job.dataset),
            )


def _lines(done: Mapping[str, Any]) -> Iterator[str]:
    seen = counted(done["boxes"], "box", "boxes") if done["boxes"] else counted(done["images"], "image")
    wrong, outliers, blurred = (done["findings"][reason] for reason in ("wrong_label", "outlier", "blurred"))
    yield f"Audited {seen} of {done['output']}, version {done['version']}; {done['embedded']:,} newly embedded"
    yield f"  {counted(wrong, 'wrong label')}, {counted(outliers, 'outlier')}, {blurred:,} blurred: see {done['file']}"
    yield f"  report: {done['report']}"
