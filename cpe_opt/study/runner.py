"""The loop that calls the user's function."""

from __future__ import annotations

from typing import Any


class Runner:
    def __init__(self, measure: Any, *options: Any) -> None:
        self.measure = measure

    def run(self, study: Any) -> Any:
        while not study.done:
            for trial in study.ask(reissue=True):
                study.tell(trial.id, self.measure(trial))
        return study.result()
