"""Planted wrong labels, found by `shardsmith audit` and by cleanlab's Datalab from the same vectors.

It needs the extra `audit`, and `cleanlab[datalab]`. With --vectors, it times the judging of random vectors instead.
"""

import argparse
import contextlib
import resource
import sys
import time
from pathlib import Path

import numpy as np

from beam_pipelines.command.tools.audit import DEFAULT_MODEL
from benchmarks import harness
from shardsmith.audit import concluding, judging, pictures
from shardsmith.dataset.findings import Flaw
from shardsmith.report.contents import read_contents

CHANGED = 0.05
TARGETS = {"any class": 0.95, "a class in the same parent folder": 0.90}  # of average precision


def embedded(dataset, model):
    """Gives each picture's row of vectors, label and group, and each class's parent folder."""
    harness.run(harness.shardsmith("audit", dataset, "--model", model))
    plan = pictures.plan_audit(str(dataset.resolve()), model, None)
    tables = [pictures.list_pictures(plan, *shard, int).table for shard in pictures.shards_to_list(plan)]
    table, rows = concluding.with_vectors(plan, np.concatenate(tables))
    contents = read_contents(plan.version)
    parents = {
        name: str(Path(path).parents[1]) for row, path in enumerate(contents.paths) for name in contents.labels(row)
    }
    return (
        rows,
        table["label"],
        concluding.groups_of(plan.version, table),
        np.array(list(map(parents.get, plan.classes))),
    )


def changed(labels, families, seed):
    """Moves some labels to another class of the same family."""
    chance, planted, classes = np.random.default_rng(seed), labels.copy(), np.unique(labels)
    others = {own: [each for each in classes if each != own and families[each] == families[own]] for own in classes}
    movable = [row for row, own in enumerate(labels) if others[own]]
    for row in chance.choice(movable, round(CHANGED * len(labels)), replace=False):
        planted[row] = chance.choice(others[labels[row]])
    return planted


def by_shardsmith(rows, labels, groups):
    """Gives the rows that it ranks, most doubtful first, and those that it lists. It ranks only those."""
    verdicts = judging.judge(rows["vector"], labels, groups, rows["blur"])
    listed = [each.row for each in verdicts if each.flaw == Flaw.WRONG_LABEL]
    return listed, listed


def by_cleanlab(rows, labels, _):
    from cleanlab import Datalab

    with contextlib.redirect_stdout(sys.stderr):
        lab = Datalab({"label": labels.tolist()}, label_name="label", verbosity=0)
        lab.find_issues(features=rows["vector"].astype(np.float32), issue_types={"label": {}})
    issues = lab.get_issues("label")
    return np.argsort(issues["label_score"].to_numpy(), kind="stable"), np.flatnonzero(issues["is_label_issue"])


def figures(ranked, listed, is_wrong):
    """Gives the average precision, the precision and the recall. A wrong label that is not ranked counts as 0."""
    hits, found = is_wrong[ranked], is_wrong[listed].sum()
    precisions = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return precisions[hits].sum() / is_wrong.sum(), found / max(1, len(listed)), found / is_wrong.sum()


def compare(dataset, model, seeds):
    rows, labels, groups, parents = embedded(dataset, model)
    table, targets = [], []
    for (kind, target), families in zip(TARGETS.items(), (np.zeros(len(parents)), parents), strict=True):
        planted = [changed(labels, families, seed) for seed in range(seeds)]
        for name, find in ("Shardsmith", by_shardsmith), ("cleanlab", by_cleanlab):
            means = np.mean([figures(*find(rows, each, groups), each != labels) for each in planted], 0)
            table.append((kind, name, *(f"{each:.2f}" for each in means), len(find(rows, labels, groups)[1])))
            if find is by_shardsmith:
                wanted = zip(("Average precision", "Precision", "Recall"), (target, 0.8, 0.8), means, strict=True)
                targets += [
                    (f"{what}, {kind}", f"{least:.2f}", f"{got:.3f}", got >= least) for what, least, got in wanted
                ]
    print(f"{len(labels):,} pictures, {model}, {CHANGED:.0%} of labels changed, the mean of {seeds} seeds\n")
    harness.print_table(("Changed to", "Tool", "Average precision", "Precision", "Recall", "Listed if none is"), table)
    harness.print_targets(targets)


def scale(count, length=384, classes=1000):
    """Judges clusters that overlap in a few strong directions, as a model's classes do."""
    chance = np.random.default_rng(0)
    strengths = np.arange(1, length + 1, dtype=np.float32) ** -0.5
    centres, truth = chance.standard_normal((classes, length), np.float32), chance.integers(0, classes, count)
    vectors = np.empty((count, length), np.float16)
    for rows in np.array_split(np.arange(count), 100):
        points = (centres[truth[rows]] + 1.5 * chance.standard_normal((len(rows), length), np.float32)) * strengths
        vectors[rows] = points / np.linalg.norm(points, axis=1, keepdims=True)
    labels = np.where(chance.random(count) < CHANGED, chance.integers(0, classes, count), truth)
    started, cpu_started = time.perf_counter(), time.process_time()
    ranked, listed = by_shardsmith({"vector": vectors, "blur": np.zeros(count)}, labels, np.arange(count))
    seconds = (f"{each:.0f}" for each in (time.perf_counter() - started, time.process_time() - cpu_started))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6 * 1.024
    _, precision, recall = figures(ranked, listed, labels != truth)
    row = (f"{count:,}", *seconds, f"{peak:.1f} GB", f"{precision:.2f}", f"{recall:.2f}")
    harness.print_table(("Vectors", "Seconds", "Of CPU", "Peak memory", "Precision", "Recall"), [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("--dataset", type=Path, help="a dataset with right labels. It is audited, and keeps its vectors")
    given.add_argument("--vectors", type=int, help="how many, of 384 numbers in 1,000 classes")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    harness.print_machine()
    if options.vectors:
        scale(options.vectors)
    else:
        compare(options.dataset, options.model, options.seeds)
