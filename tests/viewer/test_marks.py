"""Marks are what `shardsmith edit` takes, and only what it can do."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from beam_pipelines import classification
from shardsmith.errors import UsageError
from tests.driver import edit
from tests.support import encoded, make_classes, picture, put
from tests.viewer.client import carry_out, changes

ODD_NAMES = [
    "a,b.jpg",
    'say "cheese".jpg',
    "it's;here|now.jpg",
    "[ab]*?{1,2}.jpg",
    "# first.jpg",
    "one.jpg #2.jpg",
    "ant0.jpg.jpg",
    " tab\tand\nlines\r.jpg",
    "back\\slash.jpg",
    "猫 🐈.jpg",
    "cafe\u0301.jpg",
    os.fsdecode(b"caf\xe8.jpg"),
    "=$(touch x)`y`.jpg",
]
ODD_CLASS = 'Ann\'s "odd", [new]; class é'


@pytest.mark.parametrize("labels", [None, [ODD_CLASS]], ids=["remove", "relabel"])
def test_any_name_survives_a_restart_and_reaches_the_edit(images, tmp_path, view, labels):
    make_classes(images, [ODD_CLASS], 1, 50)
    for seed, name in enumerate(ODD_NAMES, 100):
        put(images / "ant" / name, encoded(picture(seed)))
    classification.run(images, dataset := tmp_path / 'it\'s $HOME, a "set"', num_shards=2)
    client = view(dataset)
    for name in ODD_NAMES:
        marked = client.mark(name, labels)
    assert len(marked["marks"]) == len(ODD_NAMES)
    restarted = view(dataset).dataset
    assert (restarted["marks"], restarted["command"]) == (marked["marks"], marked["command"])
    carry_out(restarted["command"])
    kind, last = ("relabelled", tuple(labels)) if labels else ("removed", ("ant",))
    assert changes(dataset) == {kind: dict.fromkeys(ODD_NAMES, last)}
    assert (client.open()["marks"], client.dataset["command"]) == ([], "")


def test_the_last_mark_holds_and_only_files_with_marks_exist(images, out, view, state_folder):
    def files():
        return sorted(path.name for path in state_folder.rglob("*") if path.is_file())

    classification.run(images, out)
    client = view(out)
    assert not state_folder.exists()
    client.mark("ant0.jpg", None)
    assert files() == ["remove.json"]
    client.mark("ant0.jpg", ["bee"])
    assert files() == ["relabel.json"]
    assert client.mark("ant0.jpg", ["ant"]) == {"marks": [], "command": ""} and files() == []
    client.mark("ant1.jpg", None)
    client.mark("ant1.jpg", [])
    client.mark("ant2.jpg", ["cat"])
    view(out).mark("bee0.jpg", None)  # a second viewer
    command = client.mark("bee1.jpg", None)["command"]
    assert files() == ["relabel.json", "remove.json"]
    assert client.names(finding="marked") == ["ant2.jpg", "bee0.jpg", "bee1.jpg"]
    carry_out(command)
    assert changes(out) == {
        "removed": {"bee0.jpg": ("bee",), "bee1.jpg": ("bee",)},
        "relabelled": {"ant2.jpg": ("cat",)},
    }


@pytest.mark.parametrize("flags", [{}, {"tile": "32x32"}], ids=["whole", "tiles"])
def test_an_image_has_one_mark_for_all_its_copies_and_tiles(images, out, view, flags):
    shutil.copy(images / "ant/ant0.jpg", images / "bee/copy.jpg")
    classification.run(images, out, **flags)
    client = view(out)
    client.mark("copy.jpg", None)
    marked = client.mark("ant0.jpg", ["ant"])  # which it is already, but its copy is not
    records = 4 if flags else 1
    assert len(marked["marks"]) == 1 and client.by_name()["copy.jpg"]["sharers"] == 2 * records - 1
    assert client.names(finding="marked") == ["ant0.jpg"] * records + ["copy.jpg"] * records
    assert carry_out(marked["command"])["relabelled"] == records


def test_names_that_an_edit_cannot_tell_apart_share_a_mark(images, out, view):
    for seed, name in enumerate(twins := ["cafe\u0301.jpg", "caf\xe9.jpg"], 100):
        put(images / "ant" / name, encoded(picture(seed)))
    classification.run(images, out)
    client = view(out)
    command = client.mark(twins[0], None)["command"]
    assert client.names(finding="marked") == twins
    carry_out(command)
    assert sorted(changes(out)["removed"]) == twins


def test_several_labels_are_offered_only_where_an_image_may_have_them(images, out, view, tmp_path):
    classification.run(images, tmp_path / "single")
    for labels in (["ant", "bee"], ["wasp"]):
        view(tmp_path / "single").mark("ant0.jpg", labels, status=422)
    table = put(images / "labels.csv", b"path,labels\nant/ant0.jpg,a;b's\nant/ant1.jpg,c\n")
    classification.run(table, out)
    client = view(out)
    assert client.by_name()["ant1.jpg"]["may"] == {"remove": True, "relabel": True, "several": True}
    client.mark("ant1.jpg", ["b's", "c"])
    carry_out(view(out).dataset["command"])
    assert changes(out) == {"relabelled": {"ant1.jpg": ("b's", "c")}}


def test_marks_outlast_an_append_and_an_old_version_leaves_them_alone(images, out, view):
    classification.run(images, out)
    command = view(out).mark("ant0.jpg", ["bee"])["command"]
    make_classes(images, ["aardvark"], 2, 50)
    classification.run(images, out, append=True)
    old = view(f"{out}@1")
    assert (old.dataset["records"], old.dataset["command"]) == (24, "") and "old version" in old.dataset["refusal"]
    assert not any(old.cards([0])[0]["may"].values())
    old.mark("ant1.jpg", None, status=422)
    current = view(f"{out}@2")
    assert current.names(finding="marked") == ["ant0.jpg"] and current.dataset["command"] == command


def test_marks_that_an_edit_has_overtaken_go(images, out, view, tmp_path):
    classification.run(images, out)
    client = view(out)
    client.mark("ant0.jpg", ["bee"])
    client.mark("ant1.jpg", ["bee"])
    edit(out, put(tmp_path / "gone.txt", b"ant0.jpg"))
    assert carry_out(client.open()["command"])["relabelled"] == 1


def test_a_mark_whose_record_has_gone_is_set_aside(images, out, view, tmp_path, caplog):
    classification.run(images, out)
    classification.run(images, namesake := tmp_path / "other" / out.name)
    view(out).mark("ant0.jpg", ["bee"])
    folder = Path(shlex.split(view(out).mark("ant1.jpg", ["bee"])["command"])[-1]).parent
    assert view(namesake).dataset["marks"] == []
    (images / "ant/ant0.jpg").unlink()
    classification.run(images, out, overwrite=True)
    assert carry_out(view(out).dataset["command"])["relabelled"] == 1
    (file,) = folder.glob("unmatched-*")
    assert json.loads(file.read_text()) == {f"{images}/ant/ant0.jpg": ["bee"]} and str(file) in caplog.text


def test_marks_cannot_be_kept_in_the_dataset(images, out, view, tmp_path):
    classification.run(images, out)
    (tmp_path / "link").symlink_to(out / "_meta")
    for folder in (out, out / "_meta/marks", tmp_path / "link/marks"):
        with pytest.raises(UsageError, match="lies in the dataset"):
            view(out, marks_folder=str(folder))
