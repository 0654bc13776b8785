"""Prism, Beam's portable runner, with a worker in a process of its own."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from apache_beam.portability.api import beam_fn_api_pb2_grpc
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from tests import support
from tests.stress.runs import Run


def program():
    """Gives the path of Prism's program, or None."""
    return os.environ.get("SHARDSMITH_PRISM")


@contextmanager
def with_a_worker(prepare):
    """Gives the flags of a run on Prism whose worker has called `prepare`."""
    port = support.free_port()
    worker = Run(_serve, port, prepare)
    try:
        support.wait_for(lambda: support.is_listening(port), "the worker to start")
        external = ["--environment_type=EXTERNAL", f"--environment_config=127.0.0.1:{port}"]
        yield ["--runner=PrismRunner", f"--prism_location={program()}", *external]
    finally:
        worker.signal_all(signal.SIGKILL)
        worker.wait()


def _serve(port):
    """Runs Beam's worker pool, whose own `start` would listen on every interface."""
    server = grpc.server(ThreadPoolExecutor())
    server.add_insecure_port(f"127.0.0.1:{port}")
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(BeamFnExternalWorkerPoolServicer(), server)
    server.start()
    threading.Event().wait()
