"""Serves the page of `shardsmith view`, on which a user looks through a dataset and marks records for an edit.

The page names records by their rows in `report.contents`. It needs only what `shardsmith-reader` installs.
"""
