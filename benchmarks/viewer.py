"""From starting `shardsmith view` to its first screen in Chromium, on many records and on few.

The first split holds photos, which fill the screen. The other records are small, and one in 20 has a finding.
"""

import os
import shutil
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from benchmarks import harness, scale_input
from shardsmith.dataset import findings, snapshots
from shardsmith.readers.origins import Origins

_FULL_SCREEN = """() => document.querySelector(".item") && [...document.querySelectorAll(".item")].every(
    (item) => item.querySelector("canvas"))"""


def plant_findings(dataset):
    version = snapshots.open_version(dataset)
    part = max(version.manifest.parts.values(), key=lambda part: part.records)
    names = findings.class_names(part)
    rows = [row for rows in Origins(version.output, part, version.version).shard_rows() for row in rows]
    subjects = [
        {"path": each.row.path, "key": each.row.key, "label": names[each.row.labels[0]], "part": part.name}
        | {"position": each.position, "state": each.state(names)}
        for each in findings.places_in(part, rows)
    ]
    planted = (
        findings.Finding(
            **subjects[at],
            reason=findings.Flaw.WRONG_LABEL,
            score=0.9,
            suggested=subjects[at + 1]["label"],
            neighbours=tuple(findings.Neighbour(**each, similarity=0.8) for each in subjects[at + 1 : at + 11]),
        )
        for at in range(0, len(subjects) - 1, 20)
    )
    findings.write(findings.path_of(version), planted)


def browser_megabytes():
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss if "chromium" in process.name() else 0
    return total / 1e6


def measure(browser, dataset, marks):
    """Gives the seconds to the first screen and to the findings, and the server's and the page's megabytes."""
    page = browser.new_page(viewport={"width": 1920, "height": 1080})
    harness.read_into_cache(f"{dataset}/_meta")
    before, started = browser_megabytes(), time.perf_counter()
    command = harness.shardsmith("view", dataset, "--marks", marks)
    with subprocess.Popen(command, cwd=harness.ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stdout.readline().strip())
            page.wait_for_function(_FULL_SCREEN)
            first = time.perf_counter() - started
            page.wait_for_selector("option[value=wrong_label]", state="attached", timeout=120_000)
            with_findings = time.perf_counter() - started
            for key in ["PageDown"] * 20 + ["End"]:
                page.keyboard.press(key)
                page.wait_for_function(_FULL_SCREEN)
            peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            return first, with_findings, int(peak) * 1024 / 1e6, browser_megabytes() - before
        finally:
            server.terminate()
            page.close()


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=200_000)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the two datasets for the next run")
    options = parser.parse_args()
    with harness.scratch(options.scratch) as work, sync_playwright() as playwright:
        few, many = (datasets := [(options.keep or work).absolute() / name for name in ("few", "many")])
        if not many.exists():
            photos = harness.source_photos(options.photos, work)
            harness.link_classes(photos, work / "images" / "train", len(photos), classes=10)
            harness.run(harness.shardsmith("classification", work / "images", few))
            scale_input.write(work / "small", options.count - len(photos))
            os.rename(work / "small" / "train", work / "images" / "test")
            harness.run(harness.shardsmith("classification", work / "images", many))
            for dataset in datasets:
                plant_findings(dataset)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
        runs = [[measure(browser, each, work / "marks") for each in datasets] for _ in range(options.repeats)]
    small, large = (
        [statistics.median(figures) for figures in zip(*own, strict=True)] for own in zip(*runs, strict=True)
    )
    harness.print_machine()
    harness.print_table(
        ("Records", "First screen", "With findings", "Server, at most", "Page, after 20 screens"),
        [
            (name, f"{first:.2f} s", f"{later:.2f} s", f"{server:.0f} MB", f"{page:.0f} MB")
            for name, (first, later, server, page) in (("The photos alone", small), (f"{options.count:,}", large))
        ],
    )
    seconds, megabytes = large[0], large[2] + large[3]
    harness.print_targets(
        [
            ("First screen", "2 s", f"{seconds:.2f} s, {seconds / small[0]:.1f} times that of few", seconds <= 2),
            ("Memory of server and page", "under 500 MB", f"{megabytes:.0f} MB", megabytes < 500),
        ]
    )
