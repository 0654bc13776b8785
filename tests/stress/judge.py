"""Deciding what a run has left behind. Whatever is not allowed raises AssertionError."""

import re
import signal

import shardsmith
from shardsmith import storage
from shardsmith.audit import vectors
from shardsmith.dataset import manifest, snapshots, versions

PREVIOUS, CLEAN, PENDING, LOST = OUTCOMES = ("previous", "clean", "pending", "lost")

# They are no part of the dataset, and follow the input also in a run that fails.
_CACHES = (f"{manifest.META}/examined/", f"{manifest.META}/archives/")
HISTORY = (versions.LOG, versions.KEPT)  # a rival run adds to these, so those of a conversion are only verified
VECTORS = (f"{vectors.VECTORS}/",)  # how they are cut into files depends on where an earlier audit stopped


def files_of(dataset):
    """Gives the bytes of every file, by name, but for the times in the log of versions."""
    files = {file.path[len(dataset) + 1 :]: storage.read(file) for file in storage.walk(dataset)}
    if versions.LOG in files:
        files[versions.LOG] = re.sub(rb'"time": "[^"]*"', b'"time": null', files[versions.LOG])
    return files


def problems_of_any_version(dataset):
    numbers = [version.number for version in snapshots.read_log(dataset)[0]]
    return [problem for number in numbers for problem in shardsmith.verify(dataset, version=number).problems]


def outcome(dataset, previous, clean, ignored=HISTORY):
    """Says which of two sets of files the dataset is, byte for byte, or that its commit is pending.

    Work in progress may lie in `_meta/`. Beside it may lie two hidden files: the probe of a bucket, and a file that
    was renamed to be deleted. Nothing else may be added, because trainers pick files by globs.
    """
    try:
        problems = problems_of_any_version(dataset)
    except shardsmith.ShardsmithError as error:
        assert not previous, error
        problems = ()
    assert not problems, problems
    if storage.stat(f"{dataset}/{manifest.JOURNAL}"):
        return PENDING
    found = files_of(dataset)
    visible = {file for file in found if not file.startswith((f"{manifest.META}/", ".shardsmith-probe"))}
    visible -= set(filter(storage.is_draft, found))
    wrong = {}
    for name, answer in ((CLEAN, clean), (PREVIOUS, previous)):
        wrong[name] = _differing(found, answer, {*visible, manifest.MANIFEST, *answer}, ignored)
        if not wrong[name]:
            return name
    raise AssertionError(f"the dataset is neither the previous one nor the clean run's: {wrong}")


def outcome_of_adding(dataset, previous, clean, ignored):
    """Judges a command that commits nothing. No file may be gone, and each must be as it was or as it will be."""
    assert not (problems := problems_of_any_version(dataset)), problems
    found = {name: data for name, data in files_of(dataset).items() if not storage.is_draft(name)}
    unlike_clean = _differing(found, clean, {*found, *clean}, ignored)
    assert not (wrong := _differing(found, previous, unlike_clean, ignored)), f"these are lost or half written: {wrong}"
    return PREVIOUS if unlike_clean else CLEAN


def differences(dataset, answer, ignored=HISTORY):
    """Names the files that are missing, different or too many."""
    found = files_of(dataset)
    handed_over = [name for name in found if name.endswith(".prepared")]  # these lie among the caches, and are none
    drafts = [name for name in found if storage.is_draft(name) and name.startswith(VECTORS)]
    differing = _differing(found, answer, {*found, *answer}, ignored)
    return differing + sorted(_unneeded(dataset, found)) + handed_over + drafts


def _unneeded(dataset, found):
    """Gives the files that are set aside, though no version needs them."""
    kept = {name for name in found if name.startswith(versions.KEPT)}
    log = snapshots.read_log(dataset)[0] if kept else []
    needed = {place for each in log for place in snapshots.open_version(dataset, each.number).places.values()}
    return kept - needed - {versions.kept_file(each.manifest) for each in log[:-1]}


def check_endings(runs, left):
    """A run succeeds, is killed, or says in words what went wrong. If any succeeds, the dataset is a winner's.

    `runs` pairs each with the outcome that it aims for.
    """
    for run, _ in runs:
        assert "Traceback" not in run.text, run.text
        assert run.status in (0, -signal.SIGKILL) or (run.status > 0 and "error: " in run.text), (run.status, run.text)
    won = [aim for run, aim in runs if run.status == 0]
    assert left in won or not won, f"a run ended with status 0, and the dataset is {left!r}"


def _differing(found, answer, names, ignored):
    ignored = (*_CACHES, *ignored)
    return sorted(name for name in names if found.get(name) != answer.get(name) and not name.startswith(ignored))
