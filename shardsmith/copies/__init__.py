"""Finds the copies among images, from their signatures. docs/copies.md describes the method."""
