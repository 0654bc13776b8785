"""The log of trials, which may grow over several sittings, and its table."""

import json
from collections import Counter

from tests.stress.faults import FAULTS
from tests.stress.judge import LOST, OUTCOMES

_HEADER = ("Fault", "Scenarios", "Struck", "Previous dataset", "Clean run's bytes", "Commit pending", "Anything else")


class Tally:
    def __init__(self, log):
        self._log = log
        self._lines = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def has(self, trial):
        return any(line["trial"] == list(trial) for line in self._lines)

    def add(self, trial, outcomes):
        """`trial` is its scenario's name, its fault's name and its seed."""
        self._lines.append(line := {"trial": list(trial), "outcomes": outcomes})
        with self._log.open("a") as file:
            print(json.dumps(line), file=file)

    @property
    def lost(self):
        return any(LOST in line["outcomes"] for line in self._lines)

    def table(self):
        groups = {fault.title: self._struck_by(name) for name, fault in FAULTS.items()}
        groups["All"] = self._struck_by(*FAULTS)
        rows = [_HEADER, ["---"] * len(_HEADER), *(_row(title, lines) for title, lines in groups.items() if lines)]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def _struck_by(self, *faults):
        return [line for line in self._lines if line["trial"][1] in faults and line["outcomes"]]


def _row(title, lines):
    counts = Counter(outcome for line in lines for outcome in line["outcomes"])
    numbers = [len({line["trial"][0] for line in lines}), counts.total(), *(counts[name] for name in OUTCOMES)]
    return [title, *(f"{number:,}" for number in numbers)]
