"""A job in a real Jupyter kernel."""

import pytest
from jupyter_client.manager import start_new_kernel

import shardsmith


@pytest.fixture
def execute():
    """Runs a cell, and gives what it printed and what it shows as its result."""
    manager, client = start_new_kernel(startup_timeout=180)

    def run_cell(code):
        messages = []
        reply = client.execute_interactive(code, timeout=600, output_hook=lambda sent: messages.append(sent["content"]))
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        shown = "".join(content["data"]["text/plain"] for content in messages if "data" in content)
        return "".join(content.get("text", "") for content in messages), shown

    yield run_cell
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_a_job_runs_twice_with_a_bar_a_summary_and_a_function_from_a_cell(execute, images, tmp_path):
    execute("from beam_pipelines import classification\nBONUS = 7\ndef mine(sample): return sample | {'bonus': BONUS}")
    for name, more in (("one", ""), ("two", ", map=mine")):
        printed, shown = execute(f"classification.run({str(images)!r}, {str(tmp_path / name)!r}{more})")
        assert "/24 [" in printed and " samples/s]" in printed
        assert printed.count("24 listed = 24 written") == 1
        assert "warning" not in printed.lower().replace("warning: the jpeg", "")
        assert shown.startswith(f"Wrote {tmp_path / name} (3 classes)\n  train: 24 records")
    assert {int(sample["bonus"]) for sample in shardsmith.open(tmp_path / "two")} == {7}
    assert execute("import IPython; IPython.get_ipython() is not None")[1] == "True"
