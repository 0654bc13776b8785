"""A short fault campaign, and the proof that its judge can fail."""

import json
import shutil
import subprocess
import sys

import pytest

from beam_pipelines import classification
from tests import support
from tests.stress import judge


def campaign(tmp_path, *flags):
    """Gives the outcomes of the faults that struck, by fault."""
    command = [sys.executable, "-m", "tests.stress", f"--log={tmp_path}/log", *flags]
    done = subprocess.run(command, cwd=support.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    outcomes = {}
    for line in map(json.loads, (tmp_path / "log").read_text().splitlines()):
        outcomes.setdefault(line["trial"][1], []).extend(line["outcomes"])
    return outcomes


@pytest.mark.slow
def test_each_fault_loses_nothing(tmp_path):
    outcomes = campaign(tmp_path, "--scenarios=classification_to_array_record", "--faults=[!a]*,az_falters")
    assert judge.PENDING in outcomes["kill_commit"] and judge.PREVIOUS in outcomes["disk_fills"]
    assert outcomes["gcs_falters"] and outcomes["s3_falters"] and outcomes["two_runs"]


@pytest.mark.slow
def test_kills_lose_nothing_of_an_append_a_function_or_a_users_pipeline(tmp_path):
    outcomes = campaign(tmp_path, "--scenarios=append_dedupe_to_webdataset,map_boxes,write_rows", "--faults=kill*")
    assert judge.PREVIOUS in outcomes["kill"] and judge.PENDING in outcomes["kill_commit"]


@pytest.mark.slow
def test_faults_leave_no_half_of_an_export_and_no_draft(tmp_path):
    outcomes = campaign(tmp_path, "--scenarios=export_coco", "--faults=kill,worker,disk_fails")
    assert judge.PREVIOUS in outcomes["worker"] and judge.PREVIOUS in outcomes["disk_fails"]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """Gives the files of a previous dataset and of a clean run."""
    home = tmp_path_factory.mktemp("answers")
    for seed in (0, 100):
        images = support.make_classes(home / f"in{seed}", each=1, first_seed=seed)
        classification.run(images, home / f"out{seed}", num_shards=2, beam_args=["--direct_num_workers=1"])
    return [judge.files_of(str(home / f"out{seed}")) for seed in (0, 100)]


def outcome_of(files, out, answers):
    shutil.rmtree(out, ignore_errors=True)
    for name, data in files.items():
        support.put(out / name, data)
    return judge.outcome(str(out), *answers)


def test_the_judge_knows_each_dataset_among_debris(answers, out):
    previous, clean = answers
    debris = {"_meta/staging/train/left": b""}
    assert outcome_of(previous | debris, out, answers) == judge.PREVIOUS
    assert outcome_of(clean | debris, out, answers) == judge.CLEAN
    assert judge.differences(str(out), clean) == [*debris]


@pytest.mark.parametrize("name", ["train-00000-of-00002.tfrecord", "_meta/manifest.json", "_meta/report.html"])
def test_the_judge_refuses_a_mix_and_a_loss(answers, out, name):
    previous, clean = answers
    for files in (previous | {name: clean[name]}, {each: data for each, data in previous.items() if each != name}):
        with pytest.raises(AssertionError):
            outcome_of(files, out, answers)


def test_the_judge_of_added_files_refuses_half_a_file_and_a_loss(answers, out):
    previous = answers[0]
    clean = previous | {"exported/a.jpg": b"whole", "exported/b.jpg": b"whole"}

    def judged(files):
        shutil.rmtree(out, ignore_errors=True)
        for name, data in files.items():
            support.put(out / name, data)
        return judge.outcome_of_adding(str(out), previous, clean, ())

    assert (judged(previous | {"exported/a.jpg": b"whole"}), judged(clean)) == (judge.PREVIOUS, judge.CLEAN)
    without_report = {name: data for name, data in previous.items() if name != "_meta/report.html"}
    for files in (previous | {"exported/a.jpg": b"who"}, without_report):
        with pytest.raises(AssertionError):
            judged(files)


@pytest.mark.slow
def test_kills_lose_no_version_in_a_restore_or_a_purge(tmp_path):
    outcomes = campaign(tmp_path, "--scenarios=restore,purge", "--faults=kill*,two_runs")
    assert judge.PENDING in outcomes["kill_commit"] and outcomes["two_runs"]
