"""Tells what a dataset holds and what is wrong with it.

It writes `report.html`, `duplicates.jsonl` and `flagged.jsonl` in `_meta/`.

They are made from the manifest, the per-record facts in `_meta/sources/` and a bounded sample of the records.
So they cover reused shards and other runs' parts, and can be rebuilt when the input is gone.
"""
