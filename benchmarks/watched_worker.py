"""A Beam worker process that notes what each bundle costs. It wraps Beam's harness, and none of Shardsmith.

Beam's worker pool starts it, with the flags of a container. It needs Linux, for the peak of its memory.
"""

import argparse
import ctypes
import functools
import json
import re
import threading
import time
from collections import Counter
from pathlib import Path

from apache_beam.runners.worker.bundle_processor import BundleProcessor, DataOutputOperation
from apache_beam.runners.worker.sdk_worker import GrpcStateHandler, SdkHarness

_process_bundle, _get_raw = BundleProcessor.process_bundle, GrpcStateHandler.get_raw
_bundle = threading.local()
_running: set[str] = set()
_lock = threading.Lock()


def memory(field, process="self"):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())[1]) * 1024


def process_bundle(self, instruction_id, *arguments, log):
    """Starts the peak of memory afresh, unless another bundle is running."""
    with _lock:
        if not _running:
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
        _running.add(instruction_id)
    _bundle.element, _bundle.side_inputs = 0, Counter()
    start, cpu_before, memory_before = time.time(), time.thread_time(), memory("VmRSS")
    result = _process_bundle(self, instruction_id, *arguments)
    transforms = self.process_bundle_descriptor.transforms.values()
    line = {
        "steps": sorted(each.unique_name for each in transforms if each.spec.urn == "beam:transform:pardo:v1"),
        "start": start,
        "end": time.time(),
        "cpu": time.thread_time() - cpu_before,
        "memory_before": memory_before,
        "memory": memory("VmHWM"),
        "element": _bundle.element,
        "side_input": max(_bundle.side_inputs.values(), default=0),
    }
    with _lock, log.open("a") as file:
        _running.remove(instruction_id)
        print(json.dumps(line), file=file)
    return result


def send_element(self, windowed_value):
    before = self.output_stream.size()
    self.windowed_coder_impl.encode_to_stream(windowed_value, self.output_stream, True)
    _bundle.element = max(_bundle.element, self.output_stream.size() - before)
    self.output_stream.maybe_flush()


def fetch_side_input(self, state_key, continuation_token=None):
    data, next_token = _get_raw(self, state_key, continuation_token)
    name = state_key.SerializeToString()
    _bundle.side_inputs[name] = len(data) + (_bundle.side_inputs[name] if continuation_token else 0)
    return data, next_token


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path)
    parser.add_argument("--id")
    parser.add_argument("--control_endpoint")
    options, _ = parser.parse_known_args()
    BundleProcessor.process_bundle = functools.partialmethod(process_bundle, log=options.log)
    DataOutputOperation.process = send_element
    GrpcStateHandler.get_raw = fetch_side_input
    SdkHarness(options.control_endpoint, worker_id=options.id).run()


if __name__ == "__main__":
    main()
