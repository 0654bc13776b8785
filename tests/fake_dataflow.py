"""Dataflow's REST API, as far as a launcher uses it, and a stand-in for its workers."""

import json
import subprocess
import zipfile
from http.server import BaseHTTPRequestHandler
from importlib import metadata
from urllib.parse import urlsplit

from apache_beam.portability.api import beam_runner_api_pb2

from shardsmith import storage
from tests.loopback import LoopbackServer

JOB_ID = "2026-01-02_03_04_05-678"
NO_PIP_FREEZE = "--experiments=disable_logging_submission_environment"  # saves a second

RUN_GRAPH = """
import sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

graph = beam_runner_api_pb2.Pipeline.FromString(sys.stdin.buffer.read())
for environment in graph.components.environments.values():
    environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
    del environment.dependencies[:]
FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
"""


def requirements_of(wheel):
    (info,) = (path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info"))
    return metadata.PathDistribution(info).requires


class Submission:
    """A job's request, and the files that it staged."""

    def __init__(self, request):
        self.request = request
        self.options = request["environment"]["sdkPipelineOptions"]["options"]
        self.graph_bytes = storage.read_bytes(self.options["pipelineUrl"])
        self.graph = beam_runner_api_pb2.Pipeline.FromString(self.graph_bytes)

    def download(self, folder):
        """What a worker fetches when it starts. Returns the packages that it then installs."""
        folder.mkdir(parents=True)
        (environment,) = self.graph.components.environments.values()
        for file in environment.dependencies:
            name = beam_runner_api_pb2.ArtifactStagingToRolePayload.FromString(file.role_payload).staged_name
            url = beam_runner_api_pb2.ArtifactUrlPayload.FromString(file.type_payload).url
            (folder / name).write_bytes(storage.read_bytes(url))
        return [folder / name for name in (folder / "extra_packages.txt").read_text().split()]

    def run(self, python, folder):
        """Runs the staged graph in `python`, and returns the traceback if it fails."""
        command = [python, "-I", "-c", RUN_GRAPH]
        done = subprocess.run(command, input=self.graph_bytes, capture_output=True, cwd=folder, timeout=600)
        return done.stderr.decode() if done.returncode else None


class FakeDataflow(LoopbackServer):
    """Set `work` to a function of a Submission that gives the job's last state and its error message."""

    def __init__(self):
        super().__init__(_Handler)
        self.endpoint = f"http://localhost:{self.server_port}"  # Beam speaks REST only to "localhost"
        self.submissions = []
        self.work = lambda submission: ("RUNNING", None)
        self.refusal = None  # a message to answer a submission with
        self.has_namesake = False  # a job of the same name is running
        self.polls = 0
        self.outcome = None

    def flags(self, bucket):
        return [*cloud_flags(bucket), "--no_auth", f"--dataflow_endpoint={self.endpoint}"]


def cloud_flags(bucket):
    return ["--runner=DataflowRunner", "--project=my-project", "--region=us-central1", f"--temp_location={bucket}/tmp"]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.refusal:
            return self.reply({"error": {"code": 403, "message": self.server.refusal}}, 403)
        if self.server.has_namesake:
            return self.reply({"id": JOB_ID, "name": request["name"], "clientRequestId": "an earlier request's"})
        self.server.submissions.append(submission := Submission(request))
        self.server.outcome = self.server.work(submission)
        return self.reply({"id": JOB_ID, **{key: request[key] for key in ("name", "type", "clientRequestId")}})

    def do_GET(self):
        state, error = self.server.outcome
        path = urlsplit(self.path).path
        if path.endswith("/messages"):
            message = {"time": "2026-01-02T03:04:05Z", "messageImportance": "JOB_MESSAGE_ERROR", "messageText": error}
            return self.reply({"jobMessages": [message] if error else []})
        self.server.polls += 1
        return self.reply({"id": JOB_ID, "currentState": f"JOB_STATE_{state}"})

    def reply(self, document, status=200):
        content = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)
