"""Findings are kept in a file, and read back only while their records are as they were."""

import os

import pytest

import shardsmith
from beam_pipelines import classification
from shardsmith import ShardsmithError
from shardsmith.dataset import findings, snapshots
from shardsmith.dataset.findings import Finding, Flaw, Neighbour
from shardsmith.readers.origins import Origins
from tests.driver import edit
from tests.support import encoded, picture, put, read_log


def plant(dataset, doubts):
    """Writes a finding for each file's name, with these names as its neighbours."""
    version, subjects = snapshots.open_version(dataset), {}
    for part in version.manifest.parts.values():
        names = findings.class_names(part)
        rows = [row for rows in Origins(version.output, part, version.version).shard_rows() for row in rows]
        for place in findings.places_in(part, rows):
            row = place.row
            subjects[os.path.basename(row.path)] = {
                "path": row.path,
                "label": names[row.labels[0]],
                "key": row.key,
                "part": part.name,
                "position": place.position,
                "state": place.state(names),
            }
    planted = [
        Finding(
            **subjects[name],
            reason=Flaw.WRONG_LABEL,
            score=0.9,
            suggested="cat",
            neighbours=tuple(Neighbour(**subjects[other], similarity=0.8) for other in others),
        )
        for name, others in doubts.items()
    ]
    findings.write(findings.path_of(version), planted)
    return planted


def held(dataset):
    found = findings.read(snapshots.open_version(dataset))
    for each in (subject for finding in found for subject in (finding, *finding.neighbours)):
        assert shardsmith.open(dataset, each.part).keys[each.position] == each.key
    return {os.path.basename(each.path): [os.path.basename(other.path) for other in each.neighbours] for each in found}


def test_findings_come_back_as_they_were_written(images, out):
    odd = os.fsdecode(b"caf\xe9.jpg")
    put(images / "ant" / odd, encoded(picture(99)))
    classification.run(images, out)
    assert findings.read(snapshots.open_version(out)) == []
    planted = plant(out, {odd: ["cat0.jpg"], "bee0.jpg": []})
    assert findings.read(snapshots.open_version(out)) == planted
    assert list(read_log(out, "audit")[0])[:5] == ["path", "reason", "score", "label", "suggested"]


def test_an_edit_outdates_just_the_findings_and_neighbours_that_it_touches(images, out, tmp_path):
    classification.run(images, out, num_shards=2)
    doubts = {"ant0.jpg": [], "ant1.jpg": [], "bee0.jpg": ["ant0.jpg", "cat0.jpg", "ant1.jpg"], "bee1.jpg": []}
    plant(out, doubts)
    edit(out, put(tmp_path / "gone.txt", b"ant0.jpg"), put(tmp_path / "new.csv", b"path,label\nant1.jpg,cat"))
    assert held(out) == {"bee0.jpg": ["cat0.jpg"], "bee1.jpg": []}
    assert held(f"{out}@1") == doubts

    plant(f"{out}@1", {"cat3.jpg": []})
    assert (list(held(f"{out}@1")), list(held(out))) == (["cat3.jpg"], ["bee0.jpg", "bee1.jpg"])


def test_another_image_under_the_same_name_has_no_finding(images, out):
    classification.run(images, out)
    plant(out, {"ant0.jpg": [], "ant1.jpg": []})
    put(images / "ant/ant0.jpg", encoded(picture(99)))
    classification.run(images, out)
    assert list(held(out)) == ["ant1.jpg"]


@pytest.mark.parametrize("line", [b"{", b"[]", b'{"path": "a.jpg"}'])
def test_a_damaged_file_is_named(images, out, line):
    classification.run(images, out)
    put(out / "_meta/audit.jsonl", line)
    with pytest.raises(ShardsmithError, match=r"audit\.jsonl is damaged"):
        findings.read(snapshots.open_version(out))
