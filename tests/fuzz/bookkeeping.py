"""What a dataset keeps in `_meta/`, and the lists that edit it."""

import json
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import shardsmith
from beam_pipelines.command.tools import versions as versions_tool
from shardsmith.audit import vectors
from shardsmith.dataset import findings, manifest, snapshots, versions
from shardsmith.editing.planning import Request, plan_edit
from shardsmith.viewer.session import Session
from tests.dataset.test_findings import plant
from tests.fuzz import Parser, containers, folder_of
from tests.support import put


def _open(path):
    dataset = folder_of(path, 2)
    with redirect_stdout(None):
        versions_tool.main([dataset])
    shardsmith.verify(dataset)
    list(shardsmith.open(dataset, decode=False))


def _edit(list_name):
    def plan(path):
        lists = {"remove": None, "relabel": None, list_name: path}
        plan_edit(Request(folder_of(path), *lists.values(), False, None, None))

    return plan


def _view(path):
    Session(snapshots.open_version(folder_of(path, 2)), folder_of(path), "")


def _audit(path):
    findings.read(snapshots.open_version(folder_of(path, 2)))


def _a_finding(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            put(Path(folder, name), data)
        plant(folder, {"a.png": ["a.png"]})
        return Path(folder, findings.AUDIT).read_bytes()


def _vectors():
    """A damaged file is passed over, and its pictures are embedded again."""
    with tempfile.TemporaryDirectory() as folder:
        vectors.write(folder, table := vectors.new_table(3, 4))
        (file,) = Path(folder).iterdir()

        def read(path):
            assert [each.tobytes() for each in vectors.read_all(folder_of(path))] in ([], [table.tobytes()])

        return Parser(file.name, file.read_bytes(), read, reads_anything=True)


def parsers():
    files, _ = containers.files_of_a_dataset()
    image = json.loads(files[manifest.sources_file("train-00000-of-00001.tfrecord")].splitlines()[0])["path"]
    return {
        "manifest": Parser(manifest.MANIFEST, files[manifest.MANIFEST], _open, files),
        "log_of_versions": Parser(versions.LOG, files[versions.LOG], _open, files),
        "findings": Parser(findings.AUDIT, _a_finding(files), _audit, files),
        "vectors": _vectors(),
        "removals": Parser("remove.txt", "# wrong\nclass0/a.png\nclass1/\n", _edit("remove"), files),
        "relabels": Parser("relabel.csv", "path,label\nclass0/a.png,class1\n", _edit("relabel"), files),
        "marked_removals": Parser("marks/remove.json", json.dumps([image]), _view, files),
        "marked_relabels": Parser("marks/relabel.json", json.dumps([{"path": image, "label": "class1"}]), _view, files),
    }
