"""Sets up what a run needs inside IPython or a Jupyter kernel."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from beam_pipelines.runners import console


def is_interactive() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and ipython.get_ipython())


@contextmanager
def hidden_from_beam() -> Iterator[None]:
    """Hides IPython while a pipeline is built.

    Beam would import it, and in a notebook its own tools, which need pandas.
    """
    loaded = sys.modules.get("IPython")
    sys.modules["IPython"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["IPython"]
        if loaded:
            sys.modules["IPython"] = loaded


@contextmanager
def showing_the_log() -> Iterator[None]:
    """Shows the lines that the command would, unless the user has chosen a level for them."""
    loggers = [logger for logger in map(logging.getLogger, console.PACKAGES) if is_interactive() and not logger.level]
    handler = console.stderr_handler()
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.setLevel(logging.NOTSET)
            logger.removeHandler(handler)
            logger.propagate = True
