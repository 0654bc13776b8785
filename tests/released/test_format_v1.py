"""Datasets that format version 1 wrote, from generated images, which every later release must take as they are.

Never write these archives again. A new format version gets archives of its own beside them.
"""

import importlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import shardsmith
from beam_pipelines import launch
from beam_pipelines.command import arguments
from tests import every_job

ARCHIVES = Path(__file__).with_name("format_v1")


def describe(dataset):
    """Each part's samples, as each field's text, or its type, shape and mean."""

    def outline(value):
        array = np.asarray(value)
        if array.dtype.kind in "OS":
            return repr(array.tolist())
        return [array.dtype.name, list(array.shape), float(array.mean()) if array.size else 0.0]

    return {
        part: [
            {name: outline(value) for name, value in sample.items()}
            for sample in shardsmith.load(dataset, part).as_numpy_iterator()
        ]
        for part in shardsmith.read_manifest(dataset).parts
    }


@pytest.mark.parametrize("job", every_job.FIRST_RELEASE)
def test_version_1_loads_verifies_and_reruns(job, tmp_path):
    with tarfile.open(ARCHIVES / f"{job}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    dataset, expected = tmp_path / "dataset", json.loads((tmp_path / "expected.json").read_text())
    assert json.loads((dataset / "_meta" / "manifest.json").read_text())["format_version"] == 1

    assert shardsmith.verify(dataset, decode=True).ok
    loaded = describe(dataset)
    assert loaded.keys() == expected["parts"].keys()
    for part, samples in expected["parts"].items():
        for old, new in zip(samples, loaded[part], strict=True):
            for name, value in old.items():  # a later decoder may round otherwise
                assert new[name] == (value if isinstance(value, str) else [*value[:2], pytest.approx(value[2], 0.01)])

    job_type = importlib.import_module(f"beam_pipelines.{job}").JOB
    launch.run_job(*arguments.parse(job_type, [word.format(root=tmp_path) for word in expected["flags"]]))
    assert shardsmith.verify(dataset).ok
    assert {name: part.records for name, part in shardsmith.read_manifest(dataset).parts.items()} == {
        name: len(samples) for name, samples in expected["parts"].items()
    }
