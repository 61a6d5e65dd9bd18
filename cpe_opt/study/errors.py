"""Errors that carry more than a message."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cpe_solvers.errors import Error

if TYPE_CHECKING:
    from cpe_opt.study.result import Result


class TrialError(Error):
    """What was told for a trial cannot be taken."""

    trial: Any  # its id, as it was given


class ClosedTrialError(TrialError):
    """The trial already has another value, or has been replaced by a retry."""


class RefusedValueError(TrialError):
    """A value lies outside the stated range. It is stored, and halts the study until one of them changes."""


class RunError(Error):
    """A run could not go on, as when `measure` returned a value that must be refused."""

    result: Result  # with everything that was measured until then
