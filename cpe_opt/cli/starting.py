"""`cpe-opt init` and `analyze`: from users' tables and some options to a study."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from cpe_opt.algorithms import ALGORITHMS
from cpe_opt.cli import options
from cpe_opt.cli.options import METHOD, SET, WHEN_TO_STOP, flag, option
from cpe_opt.cli.output import exit_for, finite_or_none, remark, say, say_json, show_result
from cpe_opt.study import Study
from cpe_opt.study.analyze import analyze as analyze_log
from cpe_opt.study.wording import counted
from cpe_opt.tables.arms import ArmsTable
from cpe_opt.tables.log import Log, read_pool
from cpe_solvers.errors import Error


class Missing(StrEnum):
    WORST = "worst"
    SKIP = "skip"


@dataclass(frozen=True)
class StudyOptions:
    delta: Annotated[
        float | None,
        option(value="D", panel=WHEN_TO_STOP, help="Certify, with at most this chance of error."),
    ] = None
    tolerance: options.Tolerance = None
    budget: options.Budget = None
    price: Annotated[str | None, option(value="P", panel=WHEN_TO_STOP, help="What one sample costs.")] = None
    max_cost: options.MaxCost = None
    on_failure: options.OnFailure = None
    items: Annotated[
        Path | None,
        option(value="FILE", panel=METHOD, help="What to measure on: a table with the column `item`."),
    ] = None
    population: Annotated[
        bool, flag("--population", panel=METHOD, help="The items are a sample; judge what they came from.")
    ] = False
    paired: Annotated[
        bool, flag("--paired", panel=METHOD, help="Measure all arms on the same seeds, or items.")
    ] = False
    unpaired: Annotated[
        bool, flag("--unpaired", panel=METHOD, help="Let each arm visit its items in its own order.")
    ] = False
    rounds: Annotated[
        int | None,
        option(value="N", panel=METHOD, min=1, help="Aim for about N rounds, when results come slowly."),
    ] = None
    min_round: Annotated[
        int | None,
        option(value="N", panel=METHOD, min=1, help="At least N samples a round, for many workers."),
    ] = None
    algorithm: Annotated[
        str | None,
        option(
            value="NAME",
            panel=METHOD,
            help=f"{', '.join(ALGORITHMS)}. Default: race to certify, else challenger.",
        ),
    ] = None
    solver: options.Solver = None
    seed: Annotated[int | None, option(value="S", help="The same seed and values give the same run.")] = None

    def __post_init__(self) -> None:
        options.one_of({"--paired": self.paired, "--unpaired": self.unpaired}, required=False)
        options.needs("--max-cost", self.max_cost, "--price", self.price)

    def read_items(self, columns: options.ColumnOptions) -> Log | None:
        return (
            None if self.items is None else read_pool(self.items, columns.arm, columns.item, columns.decimal)
        )

    def keywords(self, arms: ArmsTable, pool: Log | None) -> dict[str, Any]:
        """As `Study` takes them."""
        return {name: given for name, given in vars(self).items() if name != "unpaired"} | {
            "price": None if self.price is None else arms.number_or_column(self.price, "--price"),
            "on_failure": options.failure_policy(self.on_failure),
            "items": pool,
            "population": self.population or None,
            "paired": self.paired if self.paired or self.unpaired else None,
        }


def init(
    *,
    path: options.StudyPath,
    arms: Annotated[Path, option(value="FILE", panel=SET, help="A table with the column `arm`.")],
    choice: options.SetOptions,
    maximize: options.Maximize = False,
    minimize: options.Minimize = False,
    noise: options.NoiseOptions,
    settings: StudyOptions,
    history: Annotated[
        Path | None,
        option(value="FILE", panel=METHOD, help="Earlier observations, `arm,value`, in the order measured."),
    ] = None,
    columns: options.ColumnOptions,
    as_json: options.Json = False,
) -> None:
    """Make a study from a table of arms.

    Say what to choose, the direction, and when to stop. Without --delta, it does its best within the budget. --bounds, --sigma, --means-within, --price and --plus take numbers, or names of columns with a number for each arm.

    \b
    cpe-opt init prompts.db --arms prompts.csv --top 3 --maximize \\
        --bounds 0 1 --delta 0.05 --tolerance 0.02
    """  # noqa: E501
    build = choice.builder(required=True)
    goal = options.goal(maximize, minimize)
    noise.check(required=settings.delta is not None)
    options.needs("--population", settings.population, "--items", settings.items)
    _require_new(path)

    # One file may serve several options, and is read once.
    log = None if history is None else columns.read(history)
    pool = log if settings.items == history else settings.read_items(columns)
    scores = log if arms == history else pool if arms == settings.items else None
    table = ArmsTable.read(arms, columns.arm, columns.decimal) if scores is None else ArmsTable.of(scores)
    family = build(table)
    if settings.delta is None and settings.budget is None and settings.max_cost is None:
        raise Error(
            "give --delta, to certify an answer, or a --budget or --max-cost, to do the best within it"
        )
    keywords = settings.keywords(table, pool)
    keywords.update(history=log, arm_columns=table.texts(family.arms))
    with Study(
        family, goal=goal, noise=noise.model(table.number_or_column), storage=path, **keywords
    ) as study:
        _announce(study, path, as_json)


def analyze(
    *,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV, JSON Lines, xlsx or Parquet; - for standard input.")
    ],
    columns: options.ColumnOptions,
    missing: Annotated[
        Missing,
        option(
            panel=options.COLUMNS,
            help="A missing value counts as the worst case (the default), or its item is skipped. "
            "Skip only if values are missing at random.",
        ),
    ] = Missing.WORST,
    maximize: options.Maximize = False,
    minimize: options.Minimize = False,
    noise: options.NoiseOptions,
    arms: Annotated[
        Path | None,
        option(value="FILE", panel=SET, help="A table of the arms, if the log does not describe them."),
    ] = None,
    choice: options.SetOptions,
    save: Annotated[
        Path | None, option(value="STUDY", panel=METHOD, help="Keep it as a study that can go on measuring.")
    ] = None,
    settings: StudyOptions,
    as_json: options.Json = False,
) -> None:
    """Judge results that you already have: is the winner really the winner?

    The table is long, with a row for each value, or wide, with `item` and a column for each arm. By default it looks for the best arm, with --delta 0.05.

    \b
    cpe-opt analyze results.jsonl --arm run.model --item doc_id \\
        --value metrics.passed --maximize --bounds 0 1
    """  # noqa: E501
    build = choice.builder(required=False)
    goal = options.goal(maximize, minimize)
    has_noise = noise.check(required=settings.delta is not None)
    if save is not None:
        _require_new(save)

    log = columns.read(file)
    table = ArmsTable.of(log) if arms in (None, file) else ArmsTable.read(arms, columns.arm, columns.decimal)
    family = build(table)
    keywords = settings.keywords(table, settings.read_items(columns))
    if save is not None:
        keywords |= {"storage": save, "arm_columns": table.texts(family.arms)}
    model = noise.model(table.number_or_column)
    result = analyze_log(log, family, missing=missing.value, goal=goal, noise=model, **keywords)
    with result.study as study:
        show_result(result, as_json, more_items=finite_or_none(result.more_items))
        if not has_noise:
            remark("For a certificate, add --bounds LO HI, or --empirical if the values have no known range.")
        if save is not None and not as_json:
            say(f"Saved as {save}." + " Go on with `cpe-opt ask` and `tell`, or `run`." * (not study.done))
        exit_for(result)


def _require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise Error(
            f"{path} already exists; `cpe-opt status` shows a study, and a new one needs a new file name"
        )


def _announce(study: Study, path: Path, as_json: bool) -> None:
    result = study.result()
    if as_json:
        say_json({"arms": len(study.sets.arms), "history_size": result.history_size, "done": study.done})
        return
    earlier = f", with {counted(result.history_size, 'earlier observation')}" if result.history_size else ""
    say(f"Made {path}: {study.sets!r}{earlier}.")
    say(str(result) if study.done else "Next: `cpe-opt ask` and `tell`, or `run`, or `replay`.")
