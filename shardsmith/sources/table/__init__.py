"""Reads tables of paths and labels."""
