import subprocess
import sys

import pytest

from tests import support


@pytest.mark.slow
def test_damaged_files_are_read_or_refused_within_the_caps():
    command = [sys.executable, "-m", "tests.fuzz", "--cases=100"]
    done = subprocess.run(command, cwd=support.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| webdataset_index |" in done.stdout
