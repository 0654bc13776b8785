"""Serves a page on this machine, to look through a dataset and mark records for `shardsmith edit`."""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress

from beam_pipelines.command.arguments import Parser
from shardsmith.common.text import counted

logger = logging.getLogger(__name__)


def main(words: Sequence[str]) -> int:
    parser = Parser("view", description=__doc__)
    parser.add_argument("dataset", help="the folder that a job wrote, or DATASET@VERSION")
    parser.add_argument("--port", type=int, default=0, metavar="N", help="on 127.0.0.1 (default: any that is free)")
    parser.add_argument("--marks", metavar="FOLDER", help="keeps the marks (default: one in ~/.local/state/shardsmith)")
    given = parser.parse_args(words)

    from shardsmith.viewer.server import Viewer  # late, so that `--help` loads no NumPy

    with Viewer(given.dataset, given.port, given.marks) as viewer, suppress(KeyboardInterrupt):
        records = counted(sum(part.records for part in viewer.first.manifest.parts.values()), "record")
        logger.info("Version %d has %s. Open this page, and press Ctrl+C here to stop:", viewer.first.version, records)
        print(viewer.url, flush=True)
        with viewer.serving():
            threading.Event().wait()
    if command := viewer.session and viewer.session.marks.command():
        logger.info("This carries out your marks:")
        print(command)
    return 0
