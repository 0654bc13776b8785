"""Spares the test process what Beam repeats for every pipeline. Commands that tests start run Beam as it is."""

import functools
import gc
from types import MethodType


def remember_signatures():
    """Beam reads the signature of every method of every DoFn many times over, in every pipeline."""
    from apache_beam.transforms import core

    read = core.get_function_args_defaults

    @functools.lru_cache(1024)
    def read_method(function):
        return read(MethodType(function, object()))

    def read_once(function):
        if not isinstance(function, MethodType):
            return read(function)
        names, defaults = read_method(function.__func__)
        return list(names), list(defaults)

    core.get_function_args_defaults = read_once


def collect_less():
    """Keeps the garbage collector from searching Beam's and TensorFlow's modules again and again."""
    gc.freeze()
    gc.set_threshold(20_000)
