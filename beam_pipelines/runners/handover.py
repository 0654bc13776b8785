"""Holds what is known of a run that gave no summary."""

from typing import NamedTuple


class Handover(NamedTuple):
    action: str  # "submitted", or "described" after --dry_run and --template_location
    job_id: str | None = None
    url: str | None = None  # of the page that follows the job
    warnings: tuple[str, ...] = ()  # of the launcher
