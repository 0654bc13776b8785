"""Runs the `shardsmith` command. It imports no job until one is run, as shardsmith-reader cannot run them."""

import atexit
import difflib
import gc
import importlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

import shardsmith
from beam_pipelines.runners import console
from shardsmith.errors import ShardsmithError, UsageError, UserCodeError, missing_package

if TYPE_CHECKING:
    from shardsmith.job import Job

logger = logging.getLogger("shardsmith")

JOBS = {
    "classification": "folders, archives or tables of labelled images",
    "imagenet": "the ILSVRC2012 download, into the shards that ResNet trainers read",
    "glow": "raw pixels for Glow",
    "paired": "tuples of float planes from EXR, PNG or TIFF",
    "segmentation": "images with masks, for DeepLab or iDS",
    "detection": "boxes as COCO, VOC, YOLO and more, for the Object Detection API",
    "ssd": "augmented SSD batches for each worker, from detection records",
    "sequences": "frames or videos in time order, as JPEGs or CNN vectors",
    "records": "existing TFRecord files: resharded, merged, shuffled and checked",
}
"""Each is a module of this package, with a `JOB`."""

TOOLS = {
    "demo": "draw a small dataset, convert it and verify it",
    "verify": "check a dataset against its manifest",
    "inspect": "show what is in any TFRecord file",
    "view": "look through a dataset in a browser, and mark records for an edit",
    "report": "rebuild a dataset's report.html",
    "audit": "find wrong labels, outliers and blurred images",
    "edit": "remove, relabel or erase records, without the input",
    "versions": "list, tag, restore and prune a dataset's versions",
    "diff": "say what differs between two datasets",
    "export": "write a dataset out as class folders, YOLO, COCO or Parquet",
}
"""Each is a module of `beam_pipelines.command.tools`, with a `main` that takes the arguments."""

_OPENING = """\
usage: shardsmith convert INPUT OUTPUT [flags]
       shardsmith JOB INPUT OUTPUT [flags]
       shardsmith TOOL ...

examples:
  # see which job the input is for, and run that
  shardsmith convert photos records
  # name the job yourself
  shardsmith classification photos records --splits train=0.9,validation=0.1
  # check the result
  shardsmith verify records"""


def main(argv: Sequence[str] | None = None, job: "str | type[Job] | None" = None) -> NoReturn:
    """Runs a command and ends the process. With `job`, one of ours or a class of yours, it takes flags only."""
    words = [*([job] if isinstance(job, str) else []), *(sys.argv[1:] if argv is None else argv)]
    console.log_to_stderr()
    gc.set_threshold(200_000, 50, 100)  # collections are a third of the time it takes to import Beam
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads spin, and each core has a worker
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    try:
        status = _run(job, words) if isinstance(job, type) else _dispatch(words)
    except BaseException as error:
        if signals:  # Beam may have wrapped the interrupt in an error of its own
            logger.error("Stopped. Run the same command to carry on: finished shards are kept.")
        status = 128 + signals[0] if signals else _report(error)
    if any(word.startswith("--runner") for word in words):
        # Beam stops the job server that it started, such as Prism, at exit. Its threads that still listen then raise.
        threading.excepthook = lambda _: None
        logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
        atexit._run_exitfuncs()
    # A normal exit would wait for Beam's threads, and spend 0.3 s unloading modules.
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


def _report(error: BaseException) -> int:
    """Says what went wrong and returns the exit status."""
    if isinstance(error, ModuleNotFoundError):
        error = missing_package(error)
    if isinstance(error, UserCodeError):
        logger.error("%s", str(error).partition("\n")[0], exc_info=error)
        return 1
    if isinstance(error, ShardsmithError):
        logger.error("%s", error)
        return 2 if isinstance(error, UsageError) else 1
    if isinstance(error, SystemExit):  # from --help
        return error.code if isinstance(error.code, int) else 0
    if isinstance(error, BrokenPipeError):  # piped into `head`
        return 128 + signal.SIGPIPE
    logger.error("This is a fault in Shardsmith. Please report it with the lines below.", exc_info=error)
    return 1


def _dispatch(words: Sequence[str]) -> int:
    if not words or words[0] in ("-h", "--help", "help"):
        print(_overview(), file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    name, *rest = words
    if name == "--version":
        print(_version())
        return 0
    if name in TOOLS:
        return importlib.import_module(f"beam_pipelines.command.tools.{name}").main(rest) or 0
    if name == "convert":
        from beam_pipelines.command import convert

        convert.main({job: _job_type(job) for job in JOBS}, rest)
        return 0
    if name not in JOBS:
        close = difflib.get_close_matches(name, ["convert", *JOBS, *TOOLS], 1)
        raise UsageError(f"There is no command {name!r}. " + (f"Did you mean {close[0]}?" if close else "See --help."))
    return _run(_job_type(name), rest)


def _job_type(name: str) -> type["Job"]:
    return importlib.import_module(f"beam_pipelines.{name}").JOB


def _run(job_type: type["Job"], words: Sequence[str]) -> int:
    from beam_pipelines.command import running

    running.main(job_type, words)
    return 0


def _version() -> str:
    from shardsmith.images import jpeg_kernel

    state = "built" if jpeg_kernel.KERNEL else "turned off" if os.environ.get(jpeg_kernel.SWITCH) else "not built"
    kernel = f"The JPEG kernel is {state}. {jpeg_kernel.slower_path_notice()}".strip()
    return f"shardsmith {shardsmith.__version__}\n{kernel}"


def _overview() -> str:
    lines = [_OPENING]
    for heading, commands in (("jobs", JOBS), ("tools", TOOLS)):
        lines += ["", f"{heading}:", *(f"  {name:<16}{purpose}" for name, purpose in commands.items())]
    return "\n".join([*lines, "", "Each has its own --help. --version also says whether the JPEG kernel is built."])
