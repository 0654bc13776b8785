"""Lists images that are named by URL. docs/tables.md gives the rules."""
