"""Carries the project that pays for a Requester Pays bucket to workers on other machines.

Beam passes on no environment variable. So the project travels among the job's options, and this module is named as a
plugin, which each worker imports when it starts.
"""

import logging
import os
from typing import Any

from apache_beam.options.pipeline_options import DebugOptions, SetupOptions
from apache_beam.options.value_provider import RuntimeValueProvider

from shardsmith import storage

logger = logging.getLogger(__name__)

_EXPERIMENT = "shardsmith_billing_project"


def send_to_workers(options: Any) -> None:
    if project := storage.billing_project():
        logger.info("Workers will bill %s for requests to GCS, as %s is set.", project, storage.BILLING_VARIABLE)
        options.view_as(DebugOptions).add_experiment(f"{_EXPERIMENT}={project}")
        setup = options.view_as(SetupOptions)
        setup.beam_plugins = [*(setup.beam_plugins or ()), __name__]


def _receive_from_launcher() -> None:
    for experiment in RuntimeValueProvider.get_value("experiments", list, []):
        name, _, project = experiment.partition("=")
        if name == _EXPERIMENT:
            os.environ[storage.BILLING_VARIABLE] = project


_receive_from_launcher()
