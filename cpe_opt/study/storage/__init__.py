"""A study in one SQLite file. docs/file-format.md describes the format."""
