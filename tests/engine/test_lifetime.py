"""A dataset that lives through months of use, against a model of what it should hold."""

import functools
import itertools
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import shardsmith
from beam_pipelines import classification
from shardsmith import ShardsmithError, storage
from shardsmith.dataset import manifest
from tests import support

CLASSES = st.sampled_from(["ant", "bee", "cat"])
MODES = st.sampled_from(["run", "append", "append", "overwrite"])
CHOICES = st.integers(0, 99)


class Held(NamedTuple):
    name: str
    label: str
    data: bytes


class Killed(BaseException):
    pass


class Lifetime(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.numbers = itertools.count()
        self.input, self.out = self.home / "input", self.home / "out"
        self.train, self.validation = set(), set()
        self.has_moved = False  # since the last fresh start: a moved input that is mostly edited counts as another
        for name in ("ant", "ant", "bee", "bee", "cat"):
            self.add_image(name)
        self.convert("run")

    def teardown(self):
        shutil.rmtree(self.home)

    def draw(self, path):
        support.put(path, support.encoded(support.picture(number := next(self.numbers), 16, 16)))
        os.utime(path, (number, number))

    def listed(self, folder=None):
        return {Held(path.name, path.parent.name, path.read_bytes()) for path in (folder or self.input).rglob("*.jpg")}

    def stored(self, split):
        rows = support.read_examples(sorted(self.out.glob(f"{split}-*")))
        found = [
            Held(row["image/filename"][0].decode(), row["image/class/text"][0].decode(), row["image/encoded"][0])
            for row in rows
        ]
        assert len({each.data for each in found}) == len(found), "an image is stored twice"
        return set(found)

    def file(self, choice):
        files = sorted(self.input.rglob("*.jpg"))
        return files[choice % len(files)]

    def run_job(self, source, **flags):
        return classification.run(source, self.out, num_shards=2, beam_args=["--direct_num_workers=1"], **flags)

    def start(self, mode):
        return self.run_job(self.input, **({} if mode == "run" else {mode: True}))

    @rule(label=CLASSES)
    def add_image(self, label):
        self.draw(self.input / label / f"{next(self.numbers)}.jpg")

    @rule(choice=CHOICES)
    def edit_image(self, choice):
        self.draw(self.file(choice))

    @precondition(lambda self: len(self.listed()) > 3)
    @rule(choice=CHOICES)
    def delete_image(self, choice):
        self.file(choice).unlink()

    @rule(choice=CHOICES, label=CLASSES, keeps_time=st.booleans())
    def move_image(self, choice, label, keeps_time):
        os.renames(self.file(choice), path := self.input / label / f"{next(self.numbers)}.jpg")
        if not keeps_time:
            path.touch()

    @rule()
    def move_input(self):
        self.input, self.has_moved = self.input.rename(self.home / f"input{next(self.numbers)}"), True

    @rule()
    def copy_dataset(self):
        self.out = shutil.copytree(self.out, self.home / f"out{next(self.numbers)}", copy_function=shutil.copy)

    @rule(mode=MODES)
    def convert(self, mode, is_resumed=False):
        summary, before, listed = self.start(mode), self.train, self.listed()
        self.train = self.stored("train")
        datas = {each.data for each in before}
        if mode == "append":
            new = {each for each in listed if each.data not in datas}
            edited = {each for each in new if each[:2] in {old[:2] for old in before}}
            assert before | (new - edited) <= self.train <= before | (new if self.has_moved else new - edited)
        elif self.has_moved and mode == "run":
            assert {each.data for each in listed} <= {each.data for each in self.train}
            assert self.train <= before | listed
        else:
            assert self.train == listed
            self.has_moved = False
        assert summary.counts.listed == summary.counts.written == len(self.train)
        assert is_resumed or len(self.train) >= len(before) or "lost" in summary.warnings[0]
        assert not (self.out / manifest.STAGING).exists()

    @rule(mode=MODES, steps=st.integers(0, 30), is_copied=st.booleans())
    def kill_and_resume(self, mode, steps, is_copied):
        left = iter(range(steps))

        def step(original, *arguments):
            if next(left, None) is None:
                raise Killed
            return original(*arguments)

        with pytest.MonkeyPatch.context() as patch, suppress(Killed, RuntimeError):  # Beam may wrap it
            for name in ("create", "move", "delete"):
                patch.setattr(storage, name, functools.partial(step, getattr(storage, name)))
            self.start(mode)
        if is_copied:
            self.copy_dataset()
        self.convert(mode, is_resumed=True)

    @rule(label=CLASSES)
    def write_another_split(self, label):
        self.draw(self.home / "held_out" / label / f"{next(self.numbers)}.jpg")
        self.run_job(self.home / "held_out", split="validation", input_format="class_folders")
        self.validation = self.listed(self.home / "held_out")

    @rule(choice=CHOICES, harm=st.sampled_from(["empty", "zero", "delete"]))
    def damage_and_mend(self, choice, harm):
        names = sorted(name for task in shardsmith.read_manifest(self.out).parts["train"].tasks for name in task.files)
        paths = [self.out / name for name in names if (self.out / name).stat().st_size]
        path = paths[choice % len(paths)]
        path.unlink() if harm == "delete" else path.write_bytes(bytes(path.stat().st_size * (harm == "zero")))
        assert str(path.relative_to(self.out)) in [problem.file for problem in shardsmith.verify(self.out).problems]
        with suppress(ShardsmithError):
            self.start("append")
            assert self.train <= self.stored("train")
        self.convert("overwrite", is_resumed=True)

    @invariant()
    def is_whole(self):
        assert shardsmith.verify(self.out).problems == ()
        assert (self.stored("train"), self.stored("validation")) == (self.train, self.validation)
        parts = shardsmith.read_manifest(self.out).parts.values()
        ids = {item for part in parts for item in part.classes.items()}
        assert len(ids) == len({name for name, _ in ids}) == len({label for _, label in ids})


TestLifetime = pytest.mark.slow(Lifetime.TestCase)
TestLifetime.settings = settings(
    max_examples=int(os.environ.get("SHARDSMITH_LIFETIMES", 5)),
    stateful_step_count=20,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],  # shrinking would take thousands of runs
    suppress_health_check=list(HealthCheck),
)
