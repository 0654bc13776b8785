"""The page, in Chromium."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
from playwright.sync_api import expect

from beam_pipelines import classification, detection
from shardsmith.dataset import findings
from shardsmith.viewer import session
from tests import support
from tests.audit.support import make_patterns, run_audit
from tests.dataset.test_findings import plant
from tests.detection_support import annotation, image_entry, write_coco
from tests.support import encoded, make_classes, picture, put
from tests.viewer.client import carry_out, changes, started

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

MARKUP = "<img id=planted src=x onerror=alert(1)>"


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def name_of(page, selector="[aria-selected=true] > figure"):
    figure = page.locator(selector)
    expect(figure).to_have_attribute("title", re.compile("."))
    return figure.get_attribute("title").rpartition("/")[2]


def command_for(page, marks):
    expect(page.locator("#marked")).to_have_text(marks)
    return page.locator("#command").inner_text()


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_wrong_labels_are_found_accepted_and_corrected(tmp_path, visit):
    planted = {"dots0.jpg": "stripes", "rings1.jpg": "dots", "stripes2.jpg": "rings"}
    images, dataset = make_patterns(tmp_path / "images", wrong=planted), tmp_path / "Ann's $HOME records"
    support.cli("classification", images, dataset)
    run_audit(dataset)
    with started(*support.command("view", dataset)) as (_, url):
        page = visit(url)
        page.select_option("[name=finding]", "wrong_label")
        expect(page.locator(".verdict .accept")).to_have_count(3)
        page.click("#item0 .accept")
        press(page, "a", "a")
        command = command_for(page, "3 to relabel")
        programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(["bash", "-c", command], env=os.environ | {"PATH": programs}, check=True)
    found = json.loads(support.cli("diff", f"{dataset}@1", f"{dataset}@2", "--json").stdout)
    assert {kind: count for kind, count in found["counts"].items() if count} == {"relabelled": 3, "unchanged": 33}
    corrections = {Path(each["path"]).name: each["was"]["labels"] + each["labels"] for each in found["relabelled"]}
    assert corrections == {name: [wrong, name[:-5]] for name, wrong in planted.items()}


def test_by_keyboard(images, out, view, visit):
    classification.run(images, out)
    plant(out, {"ant0.jpg": ["cat0.jpg"], "ant1.jpg": [], "ant2.jpg": [], "ant3.jpg": [], "ant4.jpg": []})
    page = visit(view(out).url)
    page.wait_for_selector("option[value=wrong_label]", state="attached")
    press(page, "/", *"ant", "Tab", "Tab", "w", "Enter")
    expect(page.locator("#count")).to_contain_text("5 of 24 records")
    expect(page.locator(".line > .verdict .accept")).not_to_have_count(0)
    expect(page.locator("#item0 .evidence figure")).to_have_attribute("title", "cat/cat0.jpg")
    press(page, "a", "x", "r", *"BE", "Enter", "Enter")
    expect(page.locator("#record dl")).to_contain_text("ant3.jpg")
    press(page, "x")
    expect(page.locator("#record dl")).to_contain_text("ant4.jpg")
    command_for(page, "2 to relabel, 2 to remove")
    press(page, "ArrowLeft", "u", "Escape")
    expect(page.locator("#record")).to_be_hidden()
    assert name_of(page) == "ant3.jpg"
    carry_out(command_for(page, "2 to relabel, 1 to remove"))
    relabelled = {"ant0.jpg": ("cat",), "ant2.jpg": ("bee",)}
    assert changes(out) == {"relabelled": relabelled, "removed": {"ant1.jpg": ("ant",)}}
    page.evaluate("dispatchEvent(new Event('focus'))")  # back from the terminal
    expect(page.locator("#count")).to_have_text("version 2 · 2 of 23 records")
    expect(page.locator("#saved")).to_be_hidden()


@pytest.mark.parametrize("width", [1280, 360])
def test_by_mouse_through_a_reload_and_a_restart(images, out, visit, width):
    classification.run(images, out)
    with started(*support.command("view", out)) as (_, url):
        page = visit(url, width, permissions=["clipboard-read", "clipboard-write"])
        page.select_option("[name=label]", "bee")
        expect(page.locator("#count")).to_contain_text("8 of 24 records")
        first, second = name_of(page, "#item0 > figure"), name_of(page, "#item1 > figure")
        page.hover("#item0")
        page.click("#item0 .remove")
        page.click("#item1 canvas", position={"x": 30, "y": 30})
        page.click("#record .relabel")
        page.click("#choices >> text=cat")
        page.click("#record >> text=Close")
        command = command_for(page, "1 to relabel, 1 to remove")
        page.click("#copy")
        assert page.evaluate("navigator.clipboard.readText()") == command and not overflows(page)
        page.reload()
        assert command_for(page, "1 to relabel, 1 to remove") == command
        expect(page.locator("#count")).to_contain_text("8 of 24 records")
        page.wait_for_load_state("networkidle")
    with started(*support.command("view", out)) as (_, url):
        page = visit(url, width)
        page.click("#marked")
        expect(page.locator(".item")).to_have_count(2)
        expect(page.locator(".item .badge")).to_have_text(["Remove", "Relabel"])
        carry_out(command_for(page, "1 to relabel, 1 to remove"))
        page.wait_for_load_state("networkidle")
    assert changes(out) == {"removed": {first: ("bee",)}, "relabelled": {second: ("cat",)}}


def test_several_labels_are_ticked_and_then_saved(images, out, view, visit):
    classification.run(put(images / "labels.csv", b"path,labels\nant/ant0.jpg,a;b\nant/ant1.jpg,c\n"), out)
    page = visit(view(out).url + "#name=ant0")
    press(page, "r", "a", "Enter", "c", "Enter", "Enter")
    carry_out(command_for(page, "1 to relabel"))
    assert changes(out) == {"relabelled": {"ant0.jpg": ("b", "c")}}


def test_users_text_stays_text(tmp_path, view, visit):
    put(tmp_path / "in" / f"{MARKUP}.jpg", encoded(picture()))
    put(tmp_path / "in" / "other.jpg", encoded(picture(1)))
    rows = [{"path": f"{name}.jpg", "label": name, "caption": MARKUP} for name in (MARKUP, "other")]
    table = put(tmp_path / "in/labels.jsonl", "\n".join(map(json.dumps, rows)).encode())
    classification.run(table, dataset := tmp_path / MARKUP, columns="all")
    # Without its content policy, which would hide a fault.
    page = visit(view(dataset).url + "#name=planted", bypass_csp=True)
    press(page, "x", "Enter")
    expect(page.locator("#record dl")).to_contain_text("filename")
    press(page, "r")
    for selector in ("#title", "[name=label]", "#item0", "#record h2", "#record dl", "#choices", "#command"):
        expect(page.locator(selector)).to_contain_text(MARKUP)
    assert page.locator("#planted, [onerror]").count() == 0


def test_boxes_cover_their_objects_and_cannot_be_relabelled(out, view, visit, tmp_path):
    write_coco(tmp_path / "in", [image_entry(1)], [annotation(1, 1, category_id=13)])
    detection.run(tmp_path / "in", out)
    page = visit(view(out).url)
    press(page, "r", "Enter")
    expect(page.locator("#record dl")).to_contain_text("source_id")
    for within in ("#item0", "#record"):
        image, box = (page.locator(f"{within} {part}").bounding_box() for part in ("canvas", ".box"))
        corners = [box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"], image["height"]]
        assert [64 * each / image["width"] for each in corners] == pytest.approx([8, 12, 32, 24, 48], abs=0.3)
        expect(page.locator(f"{within} .actions button")).to_have_text(["Remove image"])
    expect(page.locator("#record .box")).to_have_text("stop sign")
    expect(page.locator("#picker")).to_be_hidden()
    press(page, "o")
    expect(page.locator(".box")).to_have_count(0)


def test_a_doubtful_box_is_cut_out_beside_its_evidence_and_cannot_be_accepted(out, view, visit, tmp_path):
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[12:36, 8:40] = 255
    files = {"1.png": encoded(pixels, "PNG"), "2.png": encoded(pixels // 2, "PNG")}
    write_coco(
        tmp_path / "in", [image_entry(n, f"{n}.png") for n in (1, 2)], [annotation(n, n) for n in (1, 2)], files=files
    )
    detection.run(tmp_path / "in", out)
    (finding,) = plant(out, {"1.png": ["2.png"]})
    boxed = functools.partial(msgspec.structs.replace, box=(0.25, 0.125, 0.75, 0.625))
    findings.write(f"{out}/{findings.AUDIT}", [boxed(finding, neighbours=tuple(map(boxed, finding.neighbours)))])
    page = visit(view(out).url + "#finding=wrong_label")
    expect(page.locator("#item0 canvas")).to_have_count(2)
    corners = (
        "(all) => all.map((one) => [one.width, one.height, one.getContext('2d').getImageData(1, 1, 1, 1).data[0]])"
    )
    np.testing.assert_allclose(page.eval_on_selector_all("canvas", corners), [[32, 24, 255], [32, 24, 127]], rtol=0.1)
    expect(page.locator(".verdict button")).to_have_text(["Remove image"])


@pytest.mark.parametrize("width", [1280, 360])
def test_the_grid_reaches_each_of_200_000_records_and_holds_few(tmp_path, out, view, visit, monkeypatch, width):
    """The list of rows is what grows, so it repeats those of a small dataset."""
    classification.run(make_classes(tmp_path / "in", ["ant"], 7), out)
    monkeypatch.setitem(session.CALLS, "rows", lambda *_: {"rows": [n % 7 for n in range(200_000)], "searched": 1})
    client = view(out)
    names = [card["name"].rpartition("/")[2] for card in client.cards(list(range(7)))]
    page = visit(client.url, width)

    def in_sight():
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert page.locator(".item").count() < 60
        return set(page.eval_on_selector_all(".item", "(items) => items.map((item) => Number(item.id.slice(4)))"))

    for keys, index in ((["End"], 199_999), (["ArrowLeft"] * 30, 199_969), (["Home"], 0)):
        press(page, *keys)
        expect(page.locator(f"#item{index}[aria-selected=true]")).to_be_in_viewport(ratio=0.95)
        assert name_of(page) == names[index % 7]
    page.evaluate("grid.scrollTop = grid.scrollHeight / 2")
    seen = in_sight()
    assert abs(min(seen) - 100_000) < 50
    for _ in range(10):
        page.evaluate("grid.scrollTop += 200")
        seen |= in_sight()
    assert seen == set(range(min(seen), max(seen) + 1)) and len(seen) > 20
    page.evaluate("grid.scrollTop = grid.scrollHeight")
    expect(page.locator("#item199999")).to_be_in_viewport(ratio=0.95)


def test_a_mark_that_was_not_saved_is_not_shown(images, out, visit):
    classification.run(images, out)
    with started(*support.command("view", out)) as (_, url):
        page = visit(url)
        page.wait_for_load_state("networkidle")
    press(page, "x")
    expect(page.locator("#notice")).to_contain_text("The viewer has stopped")
    expect(page.locator(".removed")).to_have_count(0)
