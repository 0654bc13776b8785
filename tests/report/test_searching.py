"""On a runner with workers of its own, the report's search for copies is made by all of them before the commit."""

import shutil

import pytest

from beam_pipelines import classification
from shardsmith.engine import commit
from shardsmith.report import building, contents
from transforms import publishing

pytestmark = pytest.mark.beam


@pytest.fixture
def own_searches(monkeypatch):
    """Gives the local runner the others' graph, and a list of the searches that a commit makes by itself."""
    searches, search = [], contents.group_copies
    monkeypatch.setattr(publishing, "is_local", lambda _: False)
    monkeypatch.setattr(contents, "group_copies", lambda *columns: searches.append(1) or search(*columns))
    return searches


def check_is_the_report_of_one_process(dataset):
    files = {name: (dataset / name).read_bytes() for name in building.FILES}
    building.rebuild(dataset)
    assert files == {name: (dataset / name).read_bytes() for name in building.FILES}


@pytest.mark.slow
def test_the_workers_search_new_shards_kept_ones_and_other_parts(leaky, out, own_searches):
    classification.run(leaky / "validation", out, split="validation")
    assert classification.run(leaky / "train", out, num_shards=3).copies == (2, 0)
    shutil.copy(leaky / "train/cat/cat0.jpg", leaky / "train/ant/misfiled.jpg")
    assert classification.run(leaky / "train", out, num_shards=3, append=True).copies == (2, 1)
    assert not own_searches
    check_is_the_report_of_one_process(out)


def test_a_search_of_other_files_than_the_datasets_is_not_believed(leaky, out, own_searches, monkeypatch):
    def after_another_run(*arguments):
        monkeypatch.setattr(publishing, "commit", commit.commit)
        classification.run(leaky / "validation", out, split="validation")
        return commit.commit(*arguments)

    monkeypatch.setattr(publishing, "commit", after_another_run)
    assert classification.run(leaky / "train", out).copies == (2, 0)
    assert len(own_searches) == 1
    check_is_the_report_of_one_process(out)


def test_a_file_that_the_workers_cannot_read_costs_only_the_report(leaky, out, own_searches, caplog):
    classification.run(leaky / "validation", out, split="validation")
    next(out.glob("_meta/sources/*")).write_text("{")
    summary = classification.run(leaky / "train", out)
    assert summary.counts.written == 10 and not summary.has_report
    assert "is damaged" in caplog.text
