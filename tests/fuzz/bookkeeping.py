"""What a dataset keeps in `_meta/`, and the lists that edit it."""

import json
from contextlib import redirect_stdout

import shardsmith
from beam_pipelines.command.tools import versions as versions_tool
from shardsmith.dataset import manifest, snapshots, versions
from shardsmith.editing.planning import Request, plan_edit
from shardsmith.viewer.session import Session
from tests.fuzz import Parser, containers, folder_of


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


def parsers():
    files, _ = containers.files_of_a_dataset()
    image = json.loads(files[manifest.sources_file("train-00000-of-00001.tfrecord")].splitlines()[0])["path"]
    return {
        "manifest": Parser(manifest.MANIFEST, files[manifest.MANIFEST], _open, files),
        "log_of_versions": Parser(versions.LOG, files[versions.LOG], _open, files),
        "removals": Parser("remove.txt", "# wrong\nclass0/a.png\nclass1/\n", _edit("remove"), files),
        "relabels": Parser("relabel.csv", "path,label\nclass0/a.png,class1\n", _edit("relabel"), files),
        "marked_removals": Parser("marks/remove.json", json.dumps([image]), _view, files),
        "marked_relabels": Parser("marks/relabel.json", json.dumps([{"path": image, "label": "class1"}]), _view, files),
    }
