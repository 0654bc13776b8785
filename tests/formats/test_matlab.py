"""MATLAB's lists, with SciPy as the judge."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io

from shardsmith.formats import limits, matlab

NAMES = ["a/1.jpg", "é/22.jpg", "c/333.jpg"]
ROWS = [("name", "label"), *zip(NAMES, ("1", "2.5", "300"), strict=True)]
LISTS = {"name": np.array(NAMES, object), "label": [1, 2.5, 300]}
STRUCTS = np.array(list(zip(*LISTS.values(), strict=True)), [("name", object), ("label", object)])


def read(path, compress=True, **variables):
    scipy.io.savemat(path, variables, do_compression=compress)
    return matlab.cells_of(path.read_bytes())


@pytest.mark.parametrize("compress", [True, False])
@pytest.mark.parametrize("variables", [LISTS, LISTS | {"name": NAMES}, {"images": LISTS}, {"annotations": STRUCTS}])
def test_lists_of_one_length_are_a_table(tmp_path, variables, compress):
    assert read(tmp_path / "a.mat", compress, **variables, note="v1", matrix=np.eye(3), empty=[]) == ROWS


def test_a_file_without_texts_or_over_the_limit_gives_no_rows(tmp_path, monkeypatch):
    assert read(tmp_path / "a.mat", labels=[1, 2, 3]) == []
    monkeypatch.setattr(limits, "MATLAB", limits.MATLAB._replace(most=10_000))
    assert read(tmp_path / "a.mat", **LISTS, features=np.zeros((100, 100))) == []


@pytest.mark.parametrize("version", ["6.5.1", "7.1", "7.4"])
def test_files_that_matlab_itself_wrote(version):
    path = Path(scipy.io.matlab.__file__).parent / f"tests/data/teststringarray_{version}_GLNX86.mat"
    texts = [(text.strip(),) for text in scipy.io.loadmat(path)["teststringarray"]]
    assert matlab.cells_of(path.read_bytes()) == [("teststringarray",), *texts]
