"""Removes or relabels records, and commits a version. It needs no input, and later runs do not undo it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from beam_pipelines.command import arguments, json_output, running
from beam_pipelines.runners.runnable import ToolJob
from shardsmith import flags
from shardsmith.common.names import some_of
from shardsmith.common.text import counted
from shardsmith.dataset import snapshots
from shardsmith.errors import UsageError
from shardsmith.flags import REQUIRED, flag

if TYPE_CHECKING:
    from shardsmith.editing.planning import Request

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EditJob(ToolJob):
    name = "edit"

    output: str = flag(REQUIRED, "the dataset's folder", flags.path)
    remove: str | None = flag(
        None, "a list of the files whose records go, as for --exclude", flags.path, metavar="FILE"
    )
    relabel: str | None = flag(None, "a table of path and label", flags.path, metavar="FILE")
    purge: bool = flag(False, "also erase the removed images and their copies from every old version", flags.boolean)
    keep_versions: int | str | None = flag(None, "as for a job", flags.count_or_all, metavar="N|all")
    text_encoding: str | None = flag(None, "of the two files (default: Unicode)", flags.text_encoding, metavar="NAME")

    @property
    def request(self) -> "Request":
        from shardsmith.editing.planning import Request  # late, so that `--help` loads no NumPy

        return Request(self.output, self.remove, self.relabel, self.purge, self.keep_versions, self.text_encoding)

    def transform(self, run_id: str) -> Any:
        from transforms.editing import EditDataset

        return EditDataset(self.request, run_id)


def parse(words: Sequence[str]) -> tuple[EditJob, list[str]]:
    given, beam_words = arguments.parse_for_dataset("edit", __doc__, flags.flags_of(EditJob), words)
    job = EditJob(**given)
    if not (job.remove or job.relabel or job.purge):
        raise UsageError("Give --remove or --relabel. See `shardsmith edit --help`.")
    if snapshots.split_version(job.output)[1]:
        raise UsageError(f"{job.output} cannot be edited. Edit the dataset, after `shardsmith versions --restore`.")
    return job, beam_words


def main(words: Sequence[str]) -> None:
    with json_output.document(json_output.is_asked_for(words)) as document:
        if (outcome := running.run_tool(*parse(words), document)) is None:
            return
        document |= outcome
        for line in _lines(outcome):
            logger.info("%s", line)
        for warning in outcome["warnings"]:
            logger.warning("%s", warning)


def _lines(done: Mapping[str, Any]) -> Iterator[str]:
    from shardsmith.engine.publishing import Committed

    dataset, shards = done["output"], counted(done["rewritten_shards"], "shard")
    yield f"{dataset} is at version {done['version']}"
    if done["removed"] or done["relabelled"] or not done["purge"]:  # a purge may have only old versions to change
        yield f"  {counted(done['removed'], 'record')} removed and {done['relabelled']:,} relabelled, in {shards}"
    if copies := done["copies"]:
        yield f"  with {counted(len(copies), 'copy', 'copies')} of the named images: {some_of(copies)}"
    yield from (f"  {line}" for line in Committed(done["version"], done["pruned"]).lines())
    if not done["has_report"]:
        yield f"  `shardsmith report {dataset}` makes the report again"
    if purge := done["purge"]:
        yield f"  checked: no version, cache or report has any of {counted(purge['images'], 'erased image')}"
        yield from (f"  cannot reach {place}" for place in purge["cannot_reach"])
    elif done["removed"]:
        yield "  older versions still have them; --purge erases them there too"
