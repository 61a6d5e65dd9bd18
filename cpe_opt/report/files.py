"""Keeping what is written from replacing a study."""

from __future__ import annotations

from pathlib import Path

from cpe_solvers.errors import Error

_SQLITE_MAGIC = b"SQLite format 3\0"
_SIDE_FILES = ("-wal", "-shm", "-journal", "-claims")


def protect_studies(path: Path) -> None:
    """Refuse to write over any study, under whatever name it is reached."""
    name = str(path.resolve())
    for file in {Path(name.removesuffix(suffix)) for suffix in ("", *_SIDE_FILES)}:
        if file.is_file():
            with file.open("rb") as stream:
                if stream.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC:
                    raise Error(f"{path} holds a study or another database; write to another file")
