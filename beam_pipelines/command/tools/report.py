"""Rebuilds report.html, duplicates.jsonl and flagged.jsonl from a dataset's own files. The input is not needed."""

import logging
from collections.abc import Sequence

from beam_pipelines.command.arguments import Parser
from shardsmith import storage
from shardsmith.dataset import snapshots
from shardsmith.report import building
from shardsmith.report.building import report_lines

logger = logging.getLogger(__name__)


def main(words: Sequence[str]) -> int:
    parser = Parser("report", description=__doc__)
    parser.add_argument("dataset", help="the folder that a job wrote, or DATASET@VERSION")
    dataset = storage.normalize(parser.parse_args(words).dataset)
    copies = building.rebuild(dataset)
    folder = snapshots.report_folder(snapshots.open_version(dataset))
    for line in (*report_lines(folder, copies, has_report=True), *building.flagged_lines(folder)):
        logger.info("%s", line)
    return 0
