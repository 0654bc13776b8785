"""Submitting to a fake Dataflow with Beam's real client. test_installed.py runs what gets staged."""

import json
import logging
import pickle
import re
import signal
import subprocess
import sys
import time
import types
import zipfile
from contextlib import nullcontext
from dataclasses import replace
from importlib import metadata

import apache_beam as beam
import pytest
from apache_beam.io.gcp import gcsio
from apache_beam.metrics import MetricsFilter
from apache_beam.portability import common_urns
from apache_beam.runners.dataflow import dataflow_runner
from apache_beam.utils import retry
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from beam_pipelines import classification, launch
from beam_pipelines.command import arguments
from beam_pipelines.runners import dataflow, runnable, shipping, summaries
from shardsmith import ShardsmithError, UsageError, storage
from shardsmith.dataset.manifest import Counts
from shardsmith.encoders.frames import FrameExamples
from shardsmith.engine import run_planning
from shardsmith.engine.summary import Summary
from shardsmith.images import jpeg_kernel
from shardsmith.images.options import ImageOptions
from tests import environments, support
from tests.fake_dataflow import JOB_ID, NO_PIP_FREEZE, FakeDataflow, cloud_flags, requirements_of
from transforms import ConvertDataset


class WithModel(classification.Classification):
    def recipe(self):
        return replace(super().recipe(), encoder=FrameExamples(options=ImageOptions(), uses_tensorflow=True))


@pytest.fixture
def service(bucket, monkeypatch):
    storage.write_bytes(f"{bucket}/in/notes.txt", b"")
    hurried = types.SimpleNamespace(time=time.time, sleep=lambda seconds: time.sleep(seconds / 500))
    monkeypatch.setattr(dataflow_runner, "time", hurried)  # Beam polls every five seconds
    monkeypatch.setattr(retry, "time", hurried)
    with FakeDataflow() as server:
        yield server


@pytest.fixture
def submit(service, bucket):
    def submit(*beam_args, job=classification.Classification, **settings):
        settings = {"input": f"{bucket}/in", "output": f"{bucket}/out"} | settings
        return launch.run_job(job(**settings), [*service.flags(bucket), NO_PIP_FREEZE, *beam_args])

    return submit


def staged_requirements(submission, folder):
    return requirements_of(submission.download(folder)[0])


def test_no_wait_logs_the_line_that_airflow_reads_and_returns(submit, service, caplog):
    caplog.set_level(logging.INFO, "beam_pipelines")
    assert submit("--no_wait") is None
    assert f"Created job with id: [{JOB_ID}]" in caplog.messages
    assert service.polls == 0
    assert service.submissions[0].request["name"].startswith("shardsmith-classification-")


def test_a_job_that_is_not_waited_for_is_known_by_its_id(service, bucket):
    job = classification.Classification(input=f"{bucket}/in", output=f"{bucket}/out")
    handover = launch.start(job, [*service.flags(bucket), NO_PIP_FREEZE, "--no_wait"])
    assert (handover.action, handover.job_id) == ("submitted", JOB_ID)
    assert f"/us-central1/{JOB_ID}?project=my-project" in handover.url


@pytest.mark.slow
def test_workers_get_the_launchers_versions_and_tensorflow_only_if_used(submit, service, tmp_path):
    submit("--no_wait")
    submit("--no_wait", job=WithModel)
    plain, heavy = (staged_requirements(job, tmp_path / str(n)) for n, job in enumerate(service.submissions))
    pins = {name: f"{name}=={metadata.version(name)}" for name in ("simplejpeg", "pillow", "tensorflow", "keras")}
    assert {pins["simplejpeg"], pins["pillow"]} <= set(plain)
    assert not [line for line in plain if re.match("tensorflow|keras|pytest", line)]
    assert {*plain, *pins.values()} <= set(heavy)


def test_workers_keep_what_beam_depends_on_bar_the_codecs():
    """Replacing google-auth and the like breaks other packages in Beam's container."""
    pinned = {
        item.name for item in map(Requirement, shipping.worker_requirements(False)) if "==" in str(item.specifier)
    }
    assert pinned & environments.distributions(["apache-beam[gcp]"]).keys() == {"apache-beam", "pillow"}
    assert pinned >= set(map(canonicalize_name, run_planning.codec_versions()))


def test_workers_get_the_client_of_a_store_only_if_the_job_uses_it():
    plain, on_s3 = (set(shipping.worker_requirements(False, paths=paths)) for paths in (["gs://a/b"], ["s3://a/b"]))
    assert [Requirement(line).name for line in plain ^ on_s3] == ["s3fs"]


def test_workers_get_timm_and_not_tensorflow_for_a_timm_model():
    from beam_pipelines.command.tools.audit import AuditJob

    named = {"input": "gs://a/b", "output": "gs://a/c"}
    jobs = [
        AuditJob(output="gs://a/c"),
        *(classification.JOB(**named, model=each) for each in ("timm/a.b", "resnet50")),
    ]
    assert [(runnable.extras_of(job), runnable.uses_timm(job)) for job in jobs] == [
        (["audit"], True),
        (["audit"], True),
        ([], False),
    ]
    more = set(shipping.worker_requirements(False, extras=["audit"])) - set(shipping.worker_requirements(False))
    assert {Requirement(line).name for line in more} == {"faiss-cpu", "timm", "torch"}


def test_a_users_image_keeps_its_own_versions(submit, service, tmp_path):
    submit("--no_wait", "--sdk_container_image=example.invalid/worker:1")
    (job,) = service.submissions
    assert "example.invalid/worker:1" in json.dumps(job.request["environment"]["workerPools"])
    lines = staged_requirements(job, tmp_path / "staged")
    assert any(line.startswith("simplejpeg>=") for line in lines)
    assert not any("==" in line.partition(";")[0] for line in lines)


def test_a_users_packages_are_staged_after_ours(submit, service, tmp_path):
    submit("--no_wait", "--extra_package", str(support.put(tmp_path / "mine-1-py3-none-any.whl", b"mine")))
    packages = service.submissions[0].download(tmp_path / "staged")
    assert [path.name.split("-")[0] for path in packages] == ["shardsmith", "mine"]


START_WORKER = """
import os
from apache_beam.runners.worker import sdk_worker_main
from shardsmith import storage
sdk_worker_main.create_harness(os.environ, dry_run=True)
print(storage.billing_project())
"""


@pytest.mark.slow
def test_workers_learn_who_pays_for_requests(submit, service, monkeypatch):
    monkeypatch.setenv(storage.BILLING_VARIABLE, "the-payer")
    submit("--no_wait")
    monkeypatch.delenv(storage.BILLING_VARIABLE)
    options = {name: service.submissions[0].options[name] for name in ("experiments", "beam_plugins")}
    monkeypatch.setenv("PIPELINE_OPTIONS", json.dumps({"options": options}))
    monkeypatch.setenv("CONTROL_API_SERVICE_DESCRIPTOR", "")
    assert environments.run(sys.executable, "-c", START_WORKER).stdout == "the-payer\n"


def test_the_wheel_is_the_same_every_time(tmp_path):
    first = shipping.build_wheel(tmp_path, ["numpy==2"]).read_bytes()
    assert shipping.build_wheel(tmp_path, ["numpy==2"]).read_bytes() == first
    assert {entry.date_time[0] for entry in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).infolist()} == {1980}


@pytest.mark.slow
def test_waiting_gives_the_summary_of_this_very_run(submit, service, bucket, images, out):
    support.put(images / "ant" / "empty.jpg", b"")
    support.upload(images, f"{bucket}/in")
    service.work = lambda job: ("DONE", job.run(sys.executable, images))
    summary = submit(num_shards=3)
    assert (summary.counts.written, summary.counts.rejected) == (24, 1)
    assert summary.first_rejections[0]["path"] == f"{bucket}/in/ant/empty.jpg"
    classification.run(images, out, num_shards=3)
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(out)
    assert not [file for file in storage.walk(bucket) if "summary-" in file.path]


@pytest.mark.slow
def test_our_error_on_a_worker_comes_back_as_one_line(submit, service, bucket, tmp_path):
    service.work = lambda job: ("FAILED", job.run(sys.executable, tmp_path))
    with pytest.raises(ShardsmithError) as here:
        classification.run(f"{bucket}/in", f"{bucket}/out")
    with pytest.raises(ShardsmithError) as there:
        submit()
    assert (there.type, str(there.value)) == (here.type, str(here.value))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (("FAILED", "Workflow failed.\nQuota exceeded."), f"{JOB_ID} failed: Quota exceeded. .*console.cloud"),
        (("CANCELLED", None), "ended as CANCELLED"),
        (("DONE", None), "did not arrive"),
    ],
)
def test_a_job_that_published_nothing_is_an_error(submit, service, outcome, message):
    service.work = lambda job: outcome
    with pytest.raises(ShardsmithError, match=message):
        submit()


def test_a_refused_submission_is_explained(submit, service):
    service.refusal = "The Dataflow API is not enabled"
    with pytest.raises(ShardsmithError, match=r"could not be submitted: .*API is not enabled"):
        submit()


def test_a_job_of_the_same_name_is_explained(submit, service):
    service.has_namesake = True
    with pytest.raises(ShardsmithError, match=r"could not be submitted: There is already active job named nightly"):
        submit("--job_name=nightly")


@pytest.mark.parametrize(
    ("flag", "message"), [("input", "--input gs://.* does not exist"), ("output", "--output cannot take the dataset")]
)
def test_a_mistyped_path_starts_no_job(submit, service, flag, message):
    with pytest.raises(ShardsmithError, match=message):
        submit("--no_wait", **{flag: "gs://no-such-bucket/photos"})
    assert not service.submissions


def test_paths_that_only_the_workers_may_see_are_warned_of(submit, service, proxy, caplog):
    proxy.fault = lambda method, path: "403" if "/b/theirs" in path else None
    submit("--no_wait", input="gs://theirs/in", output="gs://theirs/out")
    assert len(service.submissions) == 1
    assert re.findall(r"without checking (--\w+)", caplog.text) == ["--input", "--output"]


def test_a_missing_staging_bucket_is_explained(submit):
    with pytest.raises(ShardsmithError, match=r"--temp_location cannot take .*gs://no-such-bucket/tmp"):
        submit("--temp_location=gs://no-such-bucket/tmp")


@pytest.mark.slow
def test_ctrl_c_says_that_the_job_goes_on(service, bucket):
    command = support.command("classification", f"--input={bucket}/in", f"--output={bucket}/out")
    with subprocess.Popen([*command, *service.flags(bucket)], stderr=subprocess.PIPE, text=True) as launcher:
        try:
            support.wait_for(lambda: service.polls, "the launcher to follow the job")
            launcher.send_signal(signal.SIGINT)
            log = launcher.communicate(timeout=120)[1]
        finally:
            launcher.kill()
    assert launcher.returncode == 130
    assert f"gcloud dataflow jobs cancel {JOB_ID} --project my-project --region us-central1" in log


def test_every_local_path_is_named_before_anything_is_staged(submit, service, bucket, tmp_path):
    local = {name: f"{tmp_path}/{name}" for name in ("input", "output", "classes", "model")}
    with pytest.raises(UsageError, match="gs://") as refusal:
        submit("--staging_location=/staging", job=WithModel, **local)
    for name, path in (local | {"staging_location": "/staging"}).items():
        assert f"--{name} {path}" in str(refusal.value)
    assert not service.submissions
    assert [file.name for file in storage.walk(bucket)] == ["notes.txt"]


@pytest.mark.parametrize("model", ["resnet50", "gs://bucket/model.keras", "/_mask.png", "/"])
def test_other_text_is_no_local_path(model):
    assert dataflow.local_paths(WithModel(input="gs://bucket/in", output="gs://bucket/out", model=model)) == []


def test_missing_options_are_named_together(bucket, monkeypatch):
    monkeypatch.delenv("CLOUDSDK_COMPUTE_REGION", raising=False)
    monkeypatch.setenv("PATH", "")  # Beam asks gcloud for a region
    with pytest.raises(UsageError, match=r"needs --project .*--region .*--temp_location gs://"):
        classification.run(f"{bucket}/in", f"{bucket}/out", beam_args=["--runner=dataflow"])


def dry_run(bucket, *beam_args):
    """A localhost endpoint turns Beam's validation off. Without one, it is --dry_run that submits nothing."""
    storage.write_bytes(f"{bucket}/in/notes.txt", b"")
    beam_args = [*cloud_flags(bucket), NO_PIP_FREEZE, "--dry_run", *beam_args]
    return classification.run(f"{bucket}/in", f"{bucket}/out", beam_args=beam_args)


def test_beams_own_validation_passes(bucket, caplog):
    caplog.set_level(logging.INFO, "beam_pipelines")
    assert dry_run(bucket, "--num_workers=4", "--machine_type=n2d-standard-8", "--labels=team=ml") is None
    assert "Nothing was submitted" in caplog.text
    assert [file.name for file in storage.walk(bucket)] == ["notes.txt"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        (["--temp_location=gs://my-bucket"], nullcontext()),
        (["--temp_location=", "--staging_location=gs://my-bucket"], nullcontext()),
        (["--temp_location=gs://My-Bucket/tmp"], pytest.raises(UsageError, match="valid bucket name")),
    ],
)
def test_beam_is_given_no_cause_to_create_a_bucket(bucket, monkeypatch, words, outcome):
    asked = []
    monkeypatch.setattr(gcsio, "get_or_create_default_gcs_bucket", asked.append)
    with outcome:
        dry_run(bucket, *words)
    assert not asked


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--job_name=Bad_Name", "Invalid job_name"),
        ("--project=1234", "project number"),
        ("--num_workers=many", "--num_workers 'many': expected a whole number"),
        ("--flexrs_goal=cheap", "expected one of COST_OPTIMIZED"),
        ("--machine_type", "needs a value"),
        ("--requirements_file=nowhere.txt", "no such file"),
        ("--runner=DirectRunner", "--plan"),
    ],
)
def test_bad_options_are_usage_errors(bucket, word, message):
    with pytest.raises(UsageError, match=message):
        dry_run(bucket, word)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--no-wait", ["--no_wait_until_finish"]),
        ("--no_wait=False --dry_run=False", []),
        ("--dry_run true --project p", ["--dry_run=true", "--project=p"]),
        ("--use_public_ips=False", ["--no_use_public_ips"]),
    ],
)
def test_switches_reach_beam_as_it_means_them(words, expected):
    assert arguments.check_beam_args(words.split()) == expected
    assert arguments.check_beam_args(expected) == expected


def test_the_summary_says_if_workers_have_no_kernel(tmp_path, monkeypatch):
    monkeypatch.delenv(jpeg_kernel.SWITCH, raising=False)
    for kernel, warnings in (jpeg_kernel, 0), (None, 1):
        monkeypatch.setattr(jpeg_kernel, "KERNEL", kernel)
        summaries.send(Summary("out", "wrote", (), Counts(), 0), path := str(tmp_path / "summary"))
        assert str(summaries.receive(path)).count("warning: The workers checked JPEGs the slower way") == warnings


def test_a_summary_cannot_name_code_to_run(tmp_path):
    with pytest.raises(pickle.UnpicklingError, match="no part of a summary"):
        summaries.receive(str(support.put(tmp_path / "summary", pickle.dumps(print))))


def test_the_graph_is_built_without_listing_the_input(submit, service, bucket, proxy, images):
    support.upload(images, f"{bucket}/in")
    proxy.page_size = 1
    proxy.requests.clear()
    submit("--no_wait")
    assert 0 < len([path for _, path in proxy.requests if re.search(r"(prefix=|/o/)in", path)]) <= 2
    assert len(service.submissions[0].graph_bytes) < 300_000


def test_a_shuffle_follows_each_step_that_fans_out(submit, service):
    submit("--no_wait")
    steps = [step for step in service.submissions[0].graph.components.transforms.values() if not step.subtransforms]

    def fused_after(name):
        """The steps that a runner may put in one stage with this one. A side input is a break too."""
        (first,) = (step for step in steps if step.unique_name.endswith(name))
        found = [first]
        for step in found:
            found += [
                other
                for other in steps
                if other.spec.urn != common_urns.primitives.GROUP_BY_KEY.urn
                and any(tag[:6] != "python" and value in step.outputs.values() for tag, value in other.inputs.items())
            ]
        return {step.unique_name.rpartition("/")[2] for step in found}

    assert "ListPieces" not in fused_after("/FindPieces")
    assert "ParDo(_Gather)" in fused_after("/ListPieces")
    assert "Arrange" not in fused_after("/ListPieces")
    assert "Merge" not in fused_after("/Arrange")
    assert "Encode" in fused_after("/Merge")


def test_no_element_carries_pixels(tmp_path, out):
    for number in range(4):
        data = support.encoded(support.picture(number, 600, 800), "BMP")
        support.put(tmp_path / "in" / "class" / f"{number}.bmp", data)
    collections = set()

    class Collector(beam.pipeline.PipelineVisitor):
        def visit_value(self, value, _):
            if isinstance(value, beam.PCollection):
                collections.add(value)

    def measure(element):
        beam.metrics.Metrics.distribution("test", "bytes").update(len(pickle.dumps(element)))

    pipeline = beam.Pipeline("FnApiRunner")
    _ = pipeline | ConvertDataset(
        classification.Classification(input=f"{tmp_path}/in", output=str(out), encoding="raw")
    )
    pipeline.visit(Collector())
    for number, collection in enumerate(collections):
        _ = collection | f"Measure{number}" >> beam.Map(measure)
    sizes = pipeline.run().metrics().query(MetricsFilter().with_namespace("test"))["distributions"]
    assert sum(map(len, support.shard_bytes(out).values())) > 4 * 600 * 800 * 3
    assert len(sizes) > 10
    assert max(size.committed.max or 0 for size in sizes) < 50_000
