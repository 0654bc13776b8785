"""The fault campaign, which docs/reliability.md describes.

A trial takes one of the `scenarios`, starts it as one of the `runs`, injects one of the `faults`, and shows what is
left to the `judge`.
"""
