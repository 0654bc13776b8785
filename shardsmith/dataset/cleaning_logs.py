"""Names the logs of the copies that were dropped, and of those whose labels disagree.

docs/cleaning.md gives their lines.
"""

from shardsmith.common.names import META

DROPPED = f"{META}/dropped.jsonl"
CONFLICTS = f"{META}/conflicts.jsonl"
LOGS = {"dropped": DROPPED, "conflict": CONFLICTS}  # by the kind of their notes

# The reasons in DROPPED
EXACT_COPY, NEAR_COPY, EXCLUDED_LIKE, SAME_GROUP = "exact_copy", "near_copy", "excluded_like", "same_group"
