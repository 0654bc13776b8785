"""Holds the command line: its arguments, its log and the tools."""
