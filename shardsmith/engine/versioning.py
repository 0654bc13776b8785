"""Lists a dataset's versions, and makes the commits that tag, restore and prune them."""

from collections.abc import Callable
from dataclasses import replace

from shardsmith import storage
from shardsmith.common import attempts
from shardsmith.common.threads import run_all
from shardsmith.dataset import snapshots, versions
from shardsmith.dataset.manifest import Draft, staging_folder
from shardsmith.dataset.versions import Version, kept_file
from shardsmith.engine import output_state, publishing, retention
from shardsmith.engine.output_state import OutputState
from shardsmith.engine.publishing import Change, Committed
from shardsmith.errors import ShardsmithError
from shardsmith.report import building

_STAGING = "_versions"  # no part's name starts so


def describe(dataset: str) -> list[tuple[Version, int]]:
    """Gives each kept version, with the bytes that it alone holds."""
    snapshots.read_log(dataset)
    found = output_state.read_folder(dataset, finishes=False)
    sizes = retention.own_bytes(retention.read_manifests(dataset, found), found)
    return [(version, sizes[version.number]) for version in found.versions]


def tag(dataset: str, name: str, version: int | str | None = None) -> Committed:
    def tagged(found: OutputState) -> list[Version]:
        return versions.tagged(dataset, found.versions, versions.choose(dataset, found.versions, version).number, name)

    return _change_log(dataset, tagged, retention.ALL)


def untag(dataset: str, name: str) -> Committed:
    def untagged(found: OutputState) -> list[Version]:
        versions.choose(dataset, found.versions, name)
        return [replace(each, tags=tuple(tag for tag in each.tags if tag != name)) for each in found.versions]

    return _change_log(dataset, untagged, retention.ALL)


def prune(dataset: str, keep: retention.Keep) -> Committed:
    return _change_log(dataset, lambda found: list(found.versions), keep)


def _change_log(dataset: str, change: Callable[[OutputState], list[Version]], keep: retention.Keep) -> Committed:
    def attempt(found: OutputState) -> Committed | None:
        intent = Change("", [_STAGING], keep, old_versions=change(found))
        return publishing.publish(Draft(dataset, found.manifest), {}, found, intent)

    return publishing.until_committed(lambda: output_state.read_dataset(dataset), attempt, dataset)


def restore(dataset: str, version: int | str, keep: retention.Keep = None) -> Committed:
    """Commits an old version anew."""

    def attempt(found: OutputState) -> Committed | None:
        old = snapshots.open_version(dataset, version)
        if old.is_current:
            change = Change("", [_STAGING], keep or retention.ALL)
            return publishing.publish(Draft(dataset, found.manifest), {}, found, change)
        keys = versions.keys_of(old.manifest)
        for name in sorted(keys.keys() & found.files.keys() - found.manifest.files - {*building.FILES}):
            raise ShardsmithError(f"{found.files[name].path} is in the way of version {old.version}. Move it away.")
        prefix = f"{staging_folder(_STAGING)}/{attempts.unique_name(publishing.DOCUMENTS)}"
        names = [name for name in old.places if name not in building.FILES]
        places = {name: publishing.place(prefix, number, name) for number, name in enumerate(names)}

        def stage(name: str) -> None:
            # Not a link: a rival that is slow to delete the kept file would take a later link for that same file.
            storage.copy(storage.join(dataset, kept_file(keys[name])), storage.join(dataset, places[name]))

        run_all(stage, places, storage.threads_for(dataset))
        draft = Draft(dataset, old.manifest, places)
        report = building.make_report(draft, building.read_logs(draft))
        draft, documents = publishing.with_side_files(draft, report.files)
        change = Change(f"versions --restore {old.version}", [_STAGING], keep)
        return publishing.publish(draft, documents, found, change)

    return publishing.until_committed(lambda: output_state.read_dataset(dataset), attempt, dataset)
