"""Wraps every name of Beam's that we use and that any release may change. A test holds each to its behaviour."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


def record_writer(transform: beam.io.WriteToTFRecord) -> Callable[[Any, bytes], None]:
    """Gives the function with which the transform's sink frames one record and writes it to a file."""
    return transform._sink.write_encoded_record


def declared_flags() -> dict[str, dict[str, Any]]:
    """Gives each of Beam's flags, with the keywords that it is declared to argparse with."""
    declared: dict[str, dict[str, Any]] = {}

    class Recorder:
        def add_argument(self, *names: str, **options: Any) -> None:
            declared.update(dict.fromkeys(names, options))

        add_value_provider_argument = add_argument

    for options_type in PipelineOptions.__subclasses__():
        options_type._add_argparse_args(Recorder())
    return declared


def is_duplicate_job(error: BaseException) -> bool:
    """Says whether Dataflow has a job of this name running. The class is internal, so it is not imported."""
    return type(error).__name__ == "DataflowJobAlreadyExistsError"
