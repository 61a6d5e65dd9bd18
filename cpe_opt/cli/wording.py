"""A study's complaints about its settings, in the words of the command line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from cpe_solvers.errors import Error

# The longer of two that start alike comes first.
_OPTIONS = {
    "SubGaussian(sigma, means_within=(low, high))": "--sigma S --means-within LO HI",
    "Bounded(low, high)": "--bounds LO HI",
    "SubGaussian needs sigma": "--sigma needs a number",
    "SubGaussian": "--sigma",
    "Bounded": "--bounds",
    "noise=": "",
    "a Solver or ": "",
    "means_within": "--means-within",
    "on_failure": "--on-failure",
    "min_round": "--min-round",
    "max_cost": "--max-cost",
    "tolerance": "--tolerance",
    "budget": "--budget",
    "delta": "--delta",
    "price": "--price",
    "or items": "or --items",
}
# Quoted text and paths are the user's own, and are matched only to be passed over.
_USERS_TEXT = r"""(?<!\w)('.*?'|".*?"|study file .*)"""
_NAME = re.compile("|".join([_USERS_TEXT, *(rf"\b{re.escape(name)}" for name in _OPTIONS)]))


@contextmanager
def naming_options() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(_NAME.sub(lambda match: _OPTIONS.get(match[0], match[0]), str(error))) from None
