"""The names that Beam may change in any release. test_dataflow.py submits a job whose name is taken."""

import ast
import io

import apache_beam as beam

from shardsmith.formats.tfrecord import masked_crc
from tests.support import ROOT
from transforms import beam_internals

NOT_BEAMS = {"_asdict", "_exit", "_fields", "_make", "_replace", "_run_exitfuncs"}  # the standard library's


def test_the_sink_frames_a_record():
    beam_internals.record_writer(beam.io.WriteToTFRecord("unused"))(file := io.BytesIO(), b"abc")
    length = (3).to_bytes(8, "little")
    assert file.getvalue() == length + masked_crc(length) + b"abc" + masked_crc(b"abc")


def test_flags_are_found_with_their_declarations():
    declared = beam_internals.declared_flags()
    assert declared["--num_workers"]["type"] is int
    assert declared["--no_wait_until_finish"]["action"] == "store_true"


def private_names(source):
    """Gives the internal modules of Beam's that a file imports, and the private attributes that it does not define."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = [
        f"{getattr(node, 'module', '')}.{each.name}"
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for each in node.names
    ]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    defined = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    defined |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    private = {node.attr for node in attributes if node.attr.startswith("_") and not node.attr.endswith("__")}
    internal = {name for name in imported if "apache_beam" in name and (".internal" in name or "._" in name)}
    return internal | (private - defined - NOT_BEAMS)


def test_no_other_module_uses_a_private_name():
    paths = [path for package in ("beam_pipelines", "transforms") for path in (ROOT / package).rglob("*.py")]
    sources = {path.relative_to(ROOT).as_posix(): path.read_text() for path in paths}
    found = {name: private_names(text) for name, text in sources.items() if "apache_beam" in text}
    assert {name: names for name, names in found.items() if names} == {
        "transforms/beam_internals.py": {"_add_argparse_args", "_sink"}
    }
