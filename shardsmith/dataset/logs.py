"""Names the logs in `_meta/` that say what became of single inputs."""

from shardsmith.common.names import META
from shardsmith.dataset import cleaning_logs
from shardsmith.dataset.manifest import CHANGED, FAILED_REJECTED, REJECTED, REPAIRED

EXCLUDED = f"{META}/excluded.jsonl"
FAILED_DUPLICATES = f"{META}/failed/duplicates.jsonl"
FLAGGED = f"{META}/flagged.jsonl"

LOGS = {"rejected": REJECTED, "repaired": REPAIRED, "changed": CHANGED, "excluded": EXCLUDED, **cleaning_logs.LOGS}
"""Names the logs that are gathered from the tasks' notes, by the notes' kind."""

ALWAYS_WRITTEN = (REJECTED, REPAIRED)  # the others are there only if they have a line
PASSING = (*LOGS.values(), FAILED_REJECTED, FAILED_DUPLICATES)  # a later run may remove these
