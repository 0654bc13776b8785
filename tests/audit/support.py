"""Draws classes that a real model tells apart, and runs commands in the environment that has one."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, encoded, put

MODEL = "timm/resnet18.a1_in1k"
PYTHON = Path(os.environ.get("SHARDSMITH_AUDIT_PYTHON") or ROOT / ".venv-audit/bin/python")
CLASSES = ("dots", "rings", "stripes")


def pattern(kind, seed, side=128):
    """Each has its own colours, spacing and angle, so that none is another's copy."""
    chance = np.random.default_rng([CLASSES.index(kind), seed])
    y, x = np.indices((side, side)) * 128 / side - chance.uniform(44, 84, (2, 1, 1))
    angle, period = chance.uniform(0, np.pi), chance.uniform(14, 22)
    across, along = (x * np.cos(turn) + y * np.sin(turn) for turn in (angle, angle + np.pi / 2))
    is_ink = {
        "dots": np.hypot(across % period - period / 2, along % period - period / 2) < period / 4,
        "rings": np.hypot(x, y) % period < period / 2,
        "stripes": across % period < period / 2,
    }[kind]
    ink, paper = chance.integers(0, 60, 3), chance.integers(190, 256, 3)
    paper[CLASSES.index(kind)] = 110
    return np.where(is_ink[..., None], ink, paper).astype(np.uint8)


def make_patterns(folder, each=12, wrong=None, first=0):
    """Writes CLASS/CLASS<number>.jpg. `wrong` gives other folders for some of these names."""
    for kind in CLASSES:
        for number in range(first, first + each):
            name = f"{kind}{number}.jpg"
            put(folder / (wrong or {}).get(name, kind) / name, encoded(pattern(kind, number), quality=90))
    return folder


def environment():
    if not PYTHON.exists():
        pytest.skip("there is no .venv-audit; `make install-all` makes it")
    own = {"HF_HOME": str(PYTHON.parents[1] / "huggingface"), "HF_HUB_OFFLINE": "1", "PYTHONPATH": str(ROOT)}
    return os.environ | own | {"PYTHONDONTWRITEBYTECODE": ""}  # compiling PyTorch at each start would double it


def packages():
    """Gives the folder of that environment's packages."""
    (folder,) = PYTHON.parents[1].glob("lib/python*/site-packages")
    return folder


def run_with_timm(*arguments, status=0, before=()):
    """Does as `tests.support.cli`, where there is PyTorch."""
    command = [*before, PYTHON, "-m", "beam_pipelines", *arguments]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, env=environment())
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run_audit(dataset, *arguments, **options):
    return run_with_timm("audit", dataset, f"--model={MODEL}", "--size=128x128", *arguments, **options)


def files_of_audit(dataset):
    files = [dataset / "_meta/audit.jsonl", *(dataset / "_meta/vectors").rglob("*.npy")]
    return {str(file.relative_to(dataset)): file.read_bytes() for file in files}
