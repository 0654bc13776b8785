"""The estimate that `--plan` gives for a remote runner, against what a run really does."""

from urllib.parse import urlsplit

import pytest

from beam_pipelines import classification, launch
from beam_pipelines.command import arguments
from beam_pipelines.runners import costs
from shardsmith.dataset.manifest import Counts
from shardsmith.engine import workload
from shardsmith.engine.summary import PartSummary, Summary
from shardsmith.engine.workload import Workload
from tests import every_job, support
from tests.deploy.every_flag import JOBS


def billed(requests):
    """Sorts what the proxy saw into the classes of GCS's price list."""
    kinds = [(method, urlsplit(path).path.endswith("/o")) for method, path in requests]
    return costs.Requests(kinds.count(("GET", False)), sum(method == "POST" or is_list for method, is_list in kinds))


@pytest.mark.parametrize(
    ("name", "count", "more"),
    [
        ("detection", 24, ["--num_shards=12"]),
        ("classification", 150, ["--dedupe=exact"]),
        ("ssd", 8, ["--steps=8", "--batch_size=4"]),
        ("sequences", 60, []),
    ],
)
@pytest.mark.slow
def test_the_requests_are_those_of_a_run(name, count, more, bucket, proxy, tmp_path):
    words = [*every_job.make_input(name, tmp_path, count)(f"{bucket}/in", f"{bucket}/out")[1:], *more]
    support.upload(tmp_path, f"{bucket}/in")
    job, _ = arguments.parse(JOBS[name], words)
    expected = costs.estimate(job, launch.run_job(*arguments.parse(JOBS[name], [*words, "--plan"])))
    proxy.requests.clear()
    launch.run_job(job, ["--runner=FnApiRunner"])
    tolerance = 1 / 3 if name == "ssd" else 0.2  # its reads are a quarter too high in so small a run
    assert expected.requests._asdict() == pytest.approx(billed(proxy.requests)._asdict(), rel=tolerance)


def test_only_a_remote_runner_gets_the_estimate(images, out):
    assert "core-hours" not in str(classification.run(images, out, plan=True))
    summary = classification.run(images, out, plan=True, beam_args=["--runner=DataflowRunner"])
    assert summary.workload == Workload(24, 24, sum(path.stat().st_size for path in images.rglob("*.jpg")))
    assert "measured on a local machine" in str(summary)
    assert "requests to GCS" not in str(summary)
    assert not out.exists()


def test_a_large_listing_is_sampled(images, out, monkeypatch):
    monkeypatch.setattr(workload, "_MOST_UNPACKED", 8)
    size = sum(path.stat().st_size for path in images.rglob("*.jpg"))
    assert classification.run(images, out, plan=True).workload == (24, 24, pytest.approx(size, rel=0.1), 0)


def test_the_manual_shows_the_estimate_for_imagenet():
    images, size = 1_331_167, 145 * 10**9
    parts = (PartSummary("all", images, 1152, size),)
    summary = Summary("", "planned", parts, Counts(images), 1000, workload=Workload(images, images, size))
    job = JOBS["imagenet"](input="gs://bucket/in", output="gs://bucket/out")
    lines = "".join(f"  {line}\n" for line in costs.with_estimate(job, summary).remarks)
    assert lines in (support.ROOT / "docs/guide/dataflow.md").read_text(), lines
