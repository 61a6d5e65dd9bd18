"""A verdict from results that are already there."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, Literal, Unpack

import numpy as np

from cpe_opt.noise import Bounded, Noise
from cpe_opt.sets import DecisionSet, TopK
from cpe_opt.study.explore import StudyKeywords
from cpe_opt.study.results.result import Result
from cpe_opt.study.study import Study
from cpe_opt.study.values import Checker
from cpe_opt.tables.cells import DecimalMark, label_text
from cpe_opt.tables.history import read_sample, with_pool
from cpe_opt.tables.log import read_items, read_log
from cpe_solvers.errors import Error


def analyze(
    data: Any,
    sets: DecisionSet | None = None,
    *,
    arm: Hashable = None,
    item: Hashable = None,
    value: Hashable = None,
    values: Mapping[Any, float | None] | None = None,
    decimal: DecimalMark | None = None,
    missing: Literal["worst", "skip"] = "worst",
    **settings: Unpack[StudyKeywords],
) -> Result:
    """Is the winner in this log really the winner? Measures nothing.

    The log's items are taken for a sample, and the verdict is about what they were drawn from.
    `result.study` can go on measuring: on new seeds or, if you give `items`, on those that the log lacks.

    Args:
        data, arm, item, value, values, decimal: the table and its columns; see `read_log`.
        sets: what to choose among the log's arms. By default the best one.
        missing: a cell with no value counts as the "worst" case, which needs `Bounded` noise.
            "skip" leaves its item out, which is sound only if values are missing at random.
        settings: those of `Study`. With `noise`, `delta` is 0.05 by default.

    >>> import pandas as pd
    >>> import cpe_opt as cpe
    >>> rows = [("old", n, n % 2 == 0) for n in range(200)] + [("new", n, n % 5 > 0) for n in range(200)]
    >>> log = pd.DataFrame(rows, columns=["model", "id", "passed"])
    >>> result = cpe.analyze(log, goal="max", noise=cpe.Bounded(0, 1), arm="model", item="id", value="passed")
    >>> result.best, result.certified
    (('new',), True)
    """
    given: dict[str, Any] = {name: each for name, each in settings.items() if each is not None}
    if missing not in ("worst", "skip"):
        raise Error(f'missing must be "worst" or "skip", not {missing!r}')
    if "history" in given:
        raise Error("the log is the history; join the two tables, and give them as one")
    if not isinstance(sets, DecisionSet | None):
        raise Error(f"sets must be a decision set, such as TopK(arms, k), not a {type(sets).__name__}")
    log = read_log(data, arm=arm, item=item, value=value, values=values, decimal=decimal)
    sets = TopK(log.arms, 1) if sets is None else sets
    if len(sets.arms) == sets.common_size() == 1:
        raise Error(f"{log.table.name} has only the arm {sets.arms[0]!r}, so there is nothing to compare")
    if not isinstance(noise := given.get("noise"), Noise | None):
        raise Error(f"noise must be a model such as Bounded(0, 1) or Empirical(), not {noise!r}")
    defaults: dict[str, Any] = {"seed": 0} | ({"budget": 0} if noise is None else {"delta": 0.05})
    seed, check = given.get("seed", 0), Checker(sets.arms, noise).array

    history, logged = read_sample(
        log, sets.arms, skip_missing=missing == "skip", paired=given.get("paired"), seed=seed, check=check
    )
    if not isinstance(noise, Bounded) and (gaps := np.isnan(history.values)).any():
        lacking = sets.arms[int(history.sizes.cumsum().searchsorted(gaps.argmax(), side="right"))]
        raise Error(
            f"{log.table.name} lacks {gaps.sum():,} value(s), some of arm {label_text(lacking)!r}. They may "
            "be failures, and with no range there is no worst case to count them as. State the range "
            "(--bounds, or Bounded); fill them in; or, if they are missing at random, give --missing skip "
            '(missing="skip")'
        )
    population = given.pop("population", True)  # with no pool, a verdict is about nothing else
    if "items" in given or population is False:
        history, pool = with_pool(history, logged, read_items(given.get("items", []), sets.arms), seed)
        given |= {"items": pool, "population": population}
        if population is False and len(pool) > len(logged):
            raise Error(
                "a verdict about these items needs a random order of them all, which the log did not follow. "
                "Give the log to Study as its history, or leave out population=False"
            )
    given |= {"history": history, "paired": history.paired}
    return Study(sets, **defaults | given).result()
