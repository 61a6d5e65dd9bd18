"""Keeping replayed values apart from measured ones.

`replay` marks its study with a table in the file. A marked study takes no measurements, and each of its
verdicts says where the values came from.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from cpe_opt.study import Result, Study
from cpe_opt.study.storage.connection import Connection
from cpe_solvers.errors import Error


class Recording(NamedTuple):
    name: str
    size: int
    checksum: int  # of the values, whatever the file's name and the order of its rows


@dataclass(frozen=True, repr=False, kw_only=True)
class Rehearsal(Result):
    recording: Recording

    @property
    def origin(self) -> str:
        name, size, _ = self.recording
        if self.settings.items is not None:
            return f"Each value was looked up in {name}, and none was used twice."
        return (
            f"Values were drawn with replacement from the {size:,} in {name}, "
            "so the verdict is about that file's means, and no evidence about new measurements."
        )

    @property
    def verdict(self) -> str:
        return f"Replay. {super().verdict} {self.origin}"


def as_shown(result: Result) -> Result:
    """The result, as a `Rehearsal` if its values were replayed."""
    recording = recording_of(result.study)
    return result if recording is None else Rehearsal(**vars(result), recording=recording)


def recording_of(study: Study) -> Recording | None:
    """What was replayed into the study, if anything."""
    if study.path is None:
        return None
    with closing(Connection(study.path, create=False)) as file:
        return _read_mark(file)


def require_real(study: Study) -> None:
    if recording := recording_of(study):
        raise Error(
            f"this study is a replay of {recording.name}, so it takes no measurements; "
            "make a new one with `cpe-opt init`"
        )


def mark(study: Study, recording: Recording) -> None:
    """Give the study over to one recording. It must have no values from anywhere else, nor await any."""
    assert study.path is not None
    with closing(Connection(study.path, create=False)) as file:
        file.begin()  # no other process hands out a trial between the check and the mark
        if earlier := _read_mark(file):
            if earlier.checksum != recording.checksum:
                raise Error(
                    f"this study is a replay of {earlier.name}, which had other values; "
                    "make a new one with `cpe-opt init`"
                )
        elif (result := study.result()).samples or result.pending or result.failures:
            raise Error(
                "this study is in real use, and a replay would spoil it; make a new one with `cpe-opt init`"
            )
        else:
            file.execute("CREATE TABLE replay (name TEXT, size INTEGER, checksum INTEGER)")
            name = recording.name.encode(errors="backslashreplace").decode()  # SQLite takes only UTF-8
            file.execute("INSERT INTO replay VALUES (?, ?, ?)", name, recording.size, recording.checksum)
            file.commit()


def _read_mark(file: Connection) -> Recording | None:
    if not file.execute("SELECT 1 FROM sqlite_master WHERE name = 'replay'"):
        return None
    return Recording(*file.execute("SELECT name, size, checksum FROM replay")[0])
