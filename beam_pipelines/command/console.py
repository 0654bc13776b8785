"""What people see while a job runs. All of it goes to stderr: a line on stdout can hang Airflow's operator."""

import logging
import os

from shardsmith.common.text import printable

_PREFIXES = {logging.WARNING: "warning: ", logging.ERROR: "error: "}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _PREFIXES.get(record.levelno, "") + printable(super().format(record))


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("shardsmith", "beam_pipelines", "transforms"):
        logging.getLogger(package).setLevel(logging.INFO)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
