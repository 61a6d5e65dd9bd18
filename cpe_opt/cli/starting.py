"""`cpe-opt init` and `analyze`: from users' tables and some options to a study."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from typer.core import TyperCommand

from cpe_opt import sets
from cpe_opt.algorithms import ALGORITHMS
from cpe_opt.cli.options import (
    COLUMNS,
    JSON,
    METHOD,
    SET,
    SOLVER,
    STOP,
    STUDY,
    VALUES,
    ColumnOptions,
    LimitOptions,
    NoiseOptions,
    argument,
    flag,
    needs,
    one_of,
    option,
)
from cpe_opt.cli.output import UsageError, exit_for, finite_or_none, remark, say, say_json, show_result
from cpe_opt.study import Study
from cpe_opt.study.analyze import analyze as analyze_log
from cpe_opt.study.results.wording import counted
from cpe_opt.tables.arms import ArmsTable
from cpe_opt.tables.log import Log, read_pool
from cpe_solvers.errors import Error

_JOINER = "\0"  # no argument can hold it


class WithLimits(TyperCommand):
    """Typer cannot repeat an option that takes two values, so each `--limit` has its two joined first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = list(args)
        for place in reversed(range(len(args))):
            if args[place] == "--limit":
                args[place + 1 : place + 3] = [_JOINER.join(args[place + 1 : place + 3])]
        return super().parse_args(ctx, args)


@dataclass(frozen=True)
class SetOptions:
    top: int | None = option("K", "Any K arms.", SET)
    per_group: bool = flag("--per-group", "An arm from each `group`.", SET)
    each: int | None = option("K", "With --per-group: K from each.", SET)
    one_block: bool = flag("--one-block", "One whole `group`.", SET)
    assignment: bool = flag("--assignment", "A matching of `left` and `right`.", SET)
    capacity: int | None = option("N", "With --assignment: N partners for each on the smaller side.", SET)
    path: tuple[str, str] | None = option("S T", "A path from S to T, along `source` to `target`.", SET)
    undirected: bool = flag("--undirected", "With --path: links run both ways.", SET)
    spanning_tree: bool = flag("--spanning-tree", "A tree that joins every `source` and `target`.", SET)
    biclique: tuple[int, int] | None = option(
        "R C", "All pairs of R of the `left` and C of the `right`.", SET
    )
    explicit: bool = flag("--explicit", "One `set`; an arm has a row for each set that it is in.", SET)
    subset: bool = flag("--subset", "Any arms at all; see --limit and --plus.", SET)
    limit: list[str] | None = option(
        "COLUMN MAX", "Only sets whose COLUMN sums to at most MAX. Repeatable.", SET
    )
    plus: list[str] | None = option(
        "AMOUNT", "Add a known number, or column, to each arm's worth. Repeatable.", SET
    )

    def builder(self, *, required: bool) -> Callable[[ArmsTable], sets.DecisionSet]:
        """Checks the options at once, before any file is read. Without a kind of set, it is the best arm."""
        each, capacity, top = (1 if n is None else n for n in (self.each, self.capacity, self.top))
        kinds: dict[str, tuple[object, Callable[[ArmsTable], sets.DecisionSet]]] = {
            "--top": (self.top, lambda arms: sets.TopK(arms.names(), top)),
            "--per-group": (self.per_group, lambda arms: sets.PerGroup(arms.groups(), each)),
            "--one-block": (self.one_block, lambda arms: sets.OneBlock(arms.groups())),
            "--assignment": (self.assignment, lambda arms: sets.Assignment(arms.cells(), capacity)),
            "--path": (self.path, lambda arms: arms.path(self.path or (), directed=not self.undirected)),
            "--spanning-tree": (self.spanning_tree, lambda arms: sets.SpanningTree(arms.links())),
            "--biclique": (self.biclique, lambda arms: arms.biclique(self.biclique or ())),
            "--explicit": (self.explicit, ArmsTable.listed_sets),
            "--subset": (self.subset, lambda arms: sets.Subset(arms.names())),
        }
        kind = one_of({name: given for name, (given, _) in kinds.items()}, required=required) or "--top"
        needs("--each", self.each, "--per-group", self.per_group)
        needs("--capacity", self.capacity, "--assignment", self.assignment)
        needs("--undirected", self.undirected, "--path", self.path or self.spanning_tree)
        try:
            limits = [
                (column, float(most)) for column, most in (pair.split(_JOINER) for pair in self.limit or ())
            ]
        except ValueError:
            raise UsageError("--limit takes a column and a number, as in --limit cost 2.5") from None

        def build(arms: ArmsTable) -> sets.DecisionSet:
            family = kinds[kind][1](arms)
            for column, most in limits:
                family = family.limit(arms.numbers(column), at_most=most)
            for amount in self.plus or ():
                family = family.plus(arms.amounts(amount, "--plus"))
            return family

        return build


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    maximize: bool = flag("--maximize", "Higher is better.", VALUES)
    minimize: bool = flag("--minimize", "Lower is better.", VALUES)
    noise: NoiseOptions
    delta: float | None = option("D", "Certify, with at most this chance of error.", STOP)
    limits: LimitOptions
    price: str | None = option("P", "What one sample costs.", STOP)
    items: Path | None = option("FILE", "What to measure on: a table with the column `item`.", METHOD)
    population: bool = flag("--population", "The items are a sample; judge what they came from.", METHOD)
    paired: bool = flag("--paired", "Measure all arms on the same seeds, or items.", METHOD)
    unpaired: bool = flag("--unpaired", "Let each arm visit its items in its own order.", METHOD)
    rounds: int | None = option("N", "Aim for about N rounds, when results come slowly.", METHOD, min=1)
    min_round: int | None = option("N", "At least N samples a round, for many workers.", METHOD, min=1)
    algorithm: str | None = option(
        "NAME", f"{', '.join(ALGORITHMS)}. Default: race to certify, else challenger.", METHOD
    )
    solver: str | None = SOLVER
    seed: int | None = option("S", "The same seed and values give the same run.")

    def __post_init__(self) -> None:
        one_of({"--maximize": self.maximize, "--minimize": self.minimize}, required=True)
        one_of({"--paired": self.paired, "--unpaired": self.unpaired})
        needs("--max-cost", self.limits.max_cost, "--price", self.price)
        self.noise.given(required=self.delta is not None)

    def read_items(self, columns: ColumnOptions) -> Log | None:
        return read_pool(self.items, columns.arm, columns.item, columns.decimal) if self.items else None

    def keywords(self, arms: ArmsTable) -> dict[str, Any]:
        """As `Study` takes them."""
        plain = ("delta", "rounds", "min_round", "algorithm", "solver", "seed")
        return {
            **{name: getattr(self, name) for name in plain},
            **self.limits.keywords(),
            "goal": "max" if self.maximize else "min",
            "price": None if self.price is None else arms.number_or_column(self.price, "--price"),
            "noise": self.noise.model(arms),
            "population": self.population or None,
            "paired": self.paired if self.paired or self.unpaired else None,
        }


def init(
    *,
    storage: Path = STUDY,
    arms: Path = option("FILE", "A table with the column `arm`.", SET, default=...),
    choice: SetOptions,
    settings: StudyOptions,
    history: Path | None = option(
        "FILE", "Earlier observations, `arm,value`, in the order measured.", METHOD
    ),
    columns: ColumnOptions,
    as_json: bool = JSON,
) -> None:
    """Make a study from a table of arms.

    Say what to choose, the direction, and when to stop. Without --delta, it does its best within the budget. --bounds, --sigma, --means-within, --price and --plus take numbers, or names of columns with a number for each arm.

    \b
    cpe-opt init prompts.db --arms prompts.csv --top 3 --maximize \\
        --bounds 0 1 --delta 0.05 --tolerance 0.02
    """  # noqa: E501
    build = choice.builder(required=True)
    needs("--population", settings.population, "--items", settings.items)
    _require_new(storage)

    # One file may serve several options, and is read once.
    log = columns.read(history) if history else None
    pool = log if settings.items == history else settings.read_items(columns)
    scores = log if arms == history else pool if arms == settings.items else None
    table = ArmsTable(scores) if scores else ArmsTable.read(arms, columns.arm, columns.decimal)
    family = build(table)
    if settings.delta is None and settings.limits.budget is None and settings.limits.max_cost is None:
        raise Error(
            "give --delta, to certify an answer, or a --budget or --max-cost, to do the best within it"
        )
    keywords = settings.keywords(table)
    keywords.update(items=pool, history=log, arm_columns=table.texts(family.arms))
    with Study(family, storage=storage, **keywords) as study:
        result, done = study.result(), study.done
    if as_json:
        say_json({"arms": len(family.arms), "history_size": result.history_size, "done": done})
        return
    earlier = f", with {counted(result.history_size, 'earlier observation')}" if result.history_size else ""
    say(f"Made {storage}: {result.sets!r}{earlier}.")
    say(str(result) if done else "Next: `cpe-opt ask` and `tell`, or `run`, or `replay`.")


def analyze(
    *,
    file: Path = argument("FILE", "CSV, JSON Lines, xlsx or Parquet; - for standard input."),
    columns: ColumnOptions,
    missing: Literal["worst", "skip"] = option(
        None,
        "A missing value counts as the worst case (the default), or its item is skipped. "
        "Skip only if values are missing at random.",
        COLUMNS,
        default="worst",
    ),
    arms: Path | None = option("FILE", "A table of the arms, if the log does not describe them.", SET),
    choice: SetOptions,
    settings: StudyOptions,
    save: Path | None = option("STUDY", "Keep it as a study that can go on measuring.", METHOD),
    as_json: bool = JSON,
) -> None:
    """Judge results that you already have: is the winner really the winner?

    The table is long, with a row for each value, or wide, with `item` and a column for each arm. By default it looks for the best arm, with --delta 0.05.

    \b
    cpe-opt analyze results.jsonl --arm run.model --item doc_id \\
        --value metrics.passed --maximize --bounds 0 1
    """  # noqa: E501
    build = choice.builder(required=False)
    if save:
        _require_new(save)

    log = columns.read(file)
    table = ArmsTable(log) if arms in (None, file) else ArmsTable.read(arms, columns.arm, columns.decimal)
    family = build(table)
    keywords = settings.keywords(table)
    if save:
        keywords.update(storage=save, arm_columns=table.texts(family.arms))
    result = analyze_log(log, family, missing=missing, items=settings.read_items(columns), **keywords)
    with result.study as study:
        show_result(result, as_json, more_items=finite_or_none(result.more_items))
        if not settings.noise.given():
            remark("For a certificate, add --bounds LO HI, or --empirical if the values have no known range.")
        if save and not as_json:
            say(f"Saved as {save}." + " Go on with `cpe-opt ask` and `tell`, or `run`." * (not study.done))
        exit_for(result)


def _require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise Error(
            f"{path} already exists; `cpe-opt status` shows a study, and a new one needs a new file name"
        )
