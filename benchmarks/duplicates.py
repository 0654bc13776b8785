"""Planted copies found, false pairs and time, beside cleanvision; and the search at two sizes."""

import itertools
import json
import shutil
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import harness, planted
from shardsmith.copies import views
from shardsmith.copies.search import group_copies
from shardsmith.copies.signatures import Signatures
from shardsmith.images import likeness

_DRAWINGS = 50
_FLAT_LEVELS = (0, 60, 128, 200, 255)

_CLEANVISION = """
import json, sys
from cleanvision import Imagelab
lab = Imagelab(sys.argv[1])
kinds = ["exact_duplicates", "near_duplicates"]
lab.find_issues({kind: {} for kind in kinds})
with open(sys.argv[2], "w") as file:
    json.dump([group for kind in kinds for group in lab.info[kind]["sets"]], file)
"""


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--kinds", nargs="*", choices=planted.KINDS, default=list(planted.KINDS))
    parser.add_argument("--count", type=int, default=20_000, help="images to time; 0 leaves the timing out")
    parser.add_argument("--peers_env", type=Path, help="as for the race; without it, cleanvision is left out")
    options = parser.parse_args()
    tools = {"Shardsmith": run_shardsmith}
    if options.peers_env:
        python = harness.peer_python(options.peers_env)
        tools["cleanvision"] = lambda images, work: run_cleanvision(python, images, work)

    harness.print_machine()
    with harness.scratch(options.scratch) as work:
        sources = harness.source_photos(options.photos, work)
        if options.kinds:
            compare_tools(tools, sources, options.kinds, work)
        if options.count:
            time_search(planted.signatures_of(source.read_bytes() for source in sources), options.count)


def compare_tools(tools, sources, kinds, work):
    """Plants one kind at a time, so that no copy is found by way of another."""
    rows, seconds = [], dict.fromkeys(tools, 0.0)
    for kind in kinds:
        images, row = plant(sources, kind, work / "planted"), [kind]
        for name, tool in tools.items():
            groups, run = tool(images, work)
            pairs = {pair for group in groups for pair in itertools.combinations(sorted(group), 2)}
            found = sum(Path(first).parent.name == Path(second).parent.name for first, second in pairs)
            row += [f"{found / len(sources):.1%}", len(pairs) - found]
            seconds[name] += run.seconds / len(kinds)
        rows.append(row)
    columns = [column for name in tools for column in (f"Found by {name}", "False pairs")]
    harness.print_table((f"Copies of {len(sources)} photos", *columns), rows)
    times = [(name, f"{each:.1f}", f"{each / seconds['Shardsmith']:.2f}") for name, each in seconds.items()]
    harness.print_table(("Tool", "Seconds for a set, start-up included", "Against Shardsmith's whole run"), times)


def plant(sources, kind, folder):
    """Each image is a class of its own, so a false pair shows as a conflict even inside one split."""
    shutil.rmtree(folder, ignore_errors=True)
    photos = [source.read_bytes() for source in sources]
    others = [*map(planted.drawing, range(_DRAWINGS)), *(Image.new("L", (256, 256), level) for level in _FLAT_LEVELS)]
    copies = (planted.copy_of(data, kind, seed) for seed, data in enumerate(photos))
    for split, files in {"train": [*photos, *map(planted.saved, others)], "validation": copies}.items():
        for number, data in enumerate(files):
            (folder / split / str(number)).mkdir(parents=True)
            (folder / split / str(number) / "image.jpg").write_bytes(data)
    return folder


def run_shardsmith(images, work):
    run = harness.measure(
        harness.shardsmith("classification", "--input", images, "--output", work / "out"), work / "out"
    )
    lines = (work / "out/_meta/duplicates.jsonl").read_text().splitlines()
    return [json.loads(line)["paths"] for line in lines], run


def run_cleanvision(python, images, work):
    warm_up = [str(python), "-c", "import cleanvision"]
    run = harness.measure(
        [str(python), "-c", _CLEANVISION, str(images), str(work / "sets.json")], work / "out", warm_up
    )
    return json.loads((work / "sets.json").read_text()), run


def time_search(photos, count):
    """Times the search alone, in processor seconds."""
    different = blends(photos, 10 * count)
    sets = {
        f"{count:,} different images": different[:count],
        f"{10 * count:,} different images": different,
        f"{count // 2:,} near copies of one": planted.with_noise(photos[:1].repeat(count // 2, 0)),
        f"{count // 2:,} equal copies of one": photos[:1].repeat(count // 2, 0),
    }
    rows, seconds = [], []
    for name, signatures in sets.items():
        started = time.process_time()
        leaders = group_copies(np.zeros(len(signatures), np.uint64), Signatures([signatures]))
        seconds.append(time.process_time() - started)
        rows.append((name, f"{len(np.unique(leaders)):,}", f"{seconds[-1]:.2f}", f"{seconds[-1] / seconds[0]:.2f}"))
    harness.print_table(("Search among", "Groups", "Seconds", "Against the first"), rows)


def blends(photos, count, parts=6):
    """Gives the signatures of any number of different images, each of which is several turned photos in one."""
    waves = photos[:, likeness.PLAINNESS :].view(np.int8).reshape(-1, likeness.SIDE, likeness.SIDE)
    turned = np.concatenate([views.turned(waves, turn) for turn in range(views.TURNS)]).reshape(-1, likeness.SIDE**2)
    chance = np.random.default_rng(0)
    signatures = photos[chance.integers(len(photos), size=count)]
    for batch in np.array_split(signatures, count // 4096 + 1):
        mixed = turned[chance.integers(len(turned), size=(parts, len(batch))), 1:].sum(0) / parts**0.5
        batch[:, likeness.COEFFICIENTS] = np.rint(mixed).clip(-127, 127).astype(np.int8).view(np.uint8)
    return signatures
