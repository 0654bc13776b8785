import subprocess
import sys

import pytest

from tests import support


@pytest.mark.slow
def test_a_short_fault_campaign_loses_nothing():
    command = [sys.executable, "-m", "tests.stress", "--kills=24", "--rounds=1"]
    done = subprocess.run(command, cwd=support.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| sigkill inside the commit | 8 | 0 | 0 | 8 | 0 |" in done.stdout


def test_damaged_files_are_read_or_refused_within_the_caps():
    command = [sys.executable, "-m", "tests.fuzz", "--cases=1500"]
    done = subprocess.run(command, cwd=support.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| label_map.pbtxt |" in done.stdout
