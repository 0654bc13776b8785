"""What a run did, as a value and as a few lines for people."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from shardsmith import storage
from shardsmith.common.text import counted, format_bytes
from shardsmith.core.catalog import Catalog, Census
from shardsmith.core.recipe import Recipe
from shardsmith.dataset import manifest
from shardsmith.dataset.copies import Copies
from shardsmith.dataset.manifest import Counts, Part
from shardsmith.engine.tasks import TaskResult
from shardsmith.report.building import report_lines

_REJECTIONS_SHOWN = 5


@dataclass(frozen=True)
class PartSummary:
    name: str
    records: int
    shards: int | None  # None if a plan cannot tell yet
    bytes: int


@dataclass(frozen=True)
class Summary:
    """Of the run's own parts. After `--plan` the figures are estimates, and `written` is what is to be tried."""

    output: str
    action: str  # "wrote", "checked" or "planned"
    parts: tuple[PartSummary, ...]
    counts: Counts
    classes: int
    reused_shards: int = 0
    first_rejections: tuple[Mapping[str, str], ...] = ()
    tallies: Mapping[str, int] | None = None
    copies: Copies | None = None  # None if none were looked for
    has_report: bool = False
    remarks: tuple[str, ...] = ()  # what the counts alone would hide

    def lines(self) -> Iterator[str]:
        about = "about " if self.action == "planned" else ""
        classes = f" ({counted(self.classes, 'class', 'classes')})" if self.classes else ""
        heading = {"wrote": f"Wrote {self.output}", "checked": "Checked; nothing was written"}
        yield heading.get(self.action, "Planned; nothing was written") + classes
        for part in self.parts:
            shards = "" if part.shards is None else f" in {counted(part.shards, 'shard')}"
            yield f"  {part.name}: {counted(part.records, 'record')}{shards}, {about}{format_bytes(part.bytes)}"
        counts = self.counts
        yield (
            f"  {counts.listed:,} listed = {counts.written:,} {'written' if self.action == 'wrote' else 'to write'}"
            f" + {counts.rejected:,} rejected + {counts.skipped:,} skipped + {counts.ignored:,} ignored"
        )
        if self.reused_shards:
            yield f"  {counted(self.reused_shards, 'shard')} reused from an earlier run"
        for name, total in (self.tallies or {}).items():
            yield f"  {name.replace('_', ' ')}: {total:,}"
        if counts.repaired:
            yield f"  {counts.repaired:,} repaired{self._see(manifest.REPAIRED)}"
        if counts.rejected:
            yield f"  {counts.rejected:,} rejected{self._see(manifest.REJECTED)}"
        for rejection in self.first_rejections:
            yield "    {path} ({reason}: {detail})".format(**rejection)
        yield from (f"  {line}" for line in report_lines(self.output, self.copies, self.has_report))
        yield from (f"  {remark}" for remark in self.remarks)

    def _see(self, name: str) -> str:
        return f": see {storage.join(self.output, name)}" if self.action == "wrote" else ""


def unread_lines(census: Census) -> list[str]:
    return [
        f"not read: {counted(count, kind)}, {'such as ' * (count > 1)}{census.some_unread[kind]}"
        for kind, count in sorted(census.unread.items())
    ]


def summarize(
    recipe: Recipe,
    catalog: Catalog,
    parts: Sequence[Part],
    results: Iterable[TaskResult],
    rejected: Sequence[Mapping[str, str]],
) -> Summary:
    tallies: Counter[str] = Counter()
    for part in parts:
        tallies.update(part.tallies)
    return Summary(
        output=recipe.output,
        action="wrote" if recipe.options.writes else "checked",
        parts=tuple(
            PartSummary(
                part.name,
                part.records or part.counts.written,
                len(part.shards),
                sum(shard.bytes for shard in part.shards),
            )
            for part in parts
        ),
        counts=sum((part.counts for part in parts), Counts()),
        classes=len(parts[0].classes),
        reused_shards=sum(len(result.task.shards) for result in results if result.reused and not result.is_piece),
        first_rejections=tuple(rejected[:_REJECTIONS_SHOWN]),
        tallies=dict(+tallies),
        remarks=tuple(unread_lines(catalog.census)),
    )


def summarize_plan(recipe: Recipe, catalog: Catalog) -> Summary:
    entries = catalog.splits.values()
    parts = [
        PartSummary(recipe.part_name(split), *recipe.sharding.forecast(split, catalog)) for split in catalog.splits
    ]
    counts = sum((entry.left_out + Counts(written=entry.samples) for entry in entries), Counts())
    return Summary(
        recipe.output,
        "planned",
        tuple(parts),
        counts,
        len(catalog.classes),
        remarks=tuple(unread_lines(catalog.census)),
    )
