"""`cpe-opt init`: from a file of arms and some options to a stored study."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer.core import TyperCommand

from cpe_opt import sets
from cpe_opt.algorithms import ALGORITHMS
from cpe_opt.cli import options
from cpe_opt.cli.arms import ArmsFile
from cpe_opt.cli.history import as_history
from cpe_opt.cli.options import WHEN_TO_STOP, flag, option
from cpe_opt.cli.output import UsageError, say, say_json
from cpe_opt.cli.records import read_pools, read_records
from cpe_opt.cli.wording import naming_options
from cpe_opt.noise import Bounded, Noise, Normal, SubGaussian
from cpe_opt.study import Study
from cpe_opt.study.wording import counted
from cpe_solvers.errors import Error

_SET, _VALUES, _MORE = "What to choose", "The values", "Data and method"
_JOINER = "\0"  # no argument can hold it


class InitCommand(TyperCommand):
    """Typer cannot repeat an option that takes two values, so each `--limit` has its two joined first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = list(args)
        for place in reversed(range(len(args))):
            if args[place] == "--limit":
                args[place + 1 : place + 3] = [_JOINER.join(args[place + 1 : place + 3])]
        return super().parse_args(ctx, args)


def init(
    path: options.StudyPath,
    arms: Annotated[Path, option(value="FILE", panel=_SET, help="A CSV with the column `arm`.")],
    top: Annotated[int | None, option(value="K", panel=_SET, help="Any K arms.")] = None,
    per_group: Annotated[bool, flag("--per-group", panel=_SET, help="An arm from each `group`.")] = False,
    each: Annotated[int | None, option(value="K", panel=_SET, help="With --per-group: K from each.")] = None,
    one_block: Annotated[bool, flag("--one-block", panel=_SET, help="One whole `group`.")] = False,
    assignment: Annotated[
        bool, flag("--assignment", panel=_SET, help="A matching of `left` and `right`.")
    ] = False,
    capacity: Annotated[
        int | None,
        option(value="N", panel=_SET, help="With --assignment: N partners for each on the smaller side."),
    ] = None,
    ends: Annotated[
        tuple[str, str] | None,
        option("--path", value="S T", panel=_SET, help="A path from S to T, along `source` to `target`."),
    ] = None,
    undirected: Annotated[
        bool, flag("--undirected", panel=_SET, help="With --path: links run both ways.")
    ] = False,
    spanning_tree: Annotated[
        bool, flag("--spanning-tree", panel=_SET, help="A tree that joins every `source` and `target`.")
    ] = False,
    biclique: Annotated[
        tuple[int, int] | None,
        option(value="R C", panel=_SET, help="All pairs of R of the `left` and C of the `right`."),
    ] = None,
    explicit: Annotated[
        bool, flag("--explicit", panel=_SET, help="One `set`; an arm has a row for each set that it is in.")
    ] = False,
    subset: Annotated[bool, flag("--subset", panel=_SET, help="Any arms at all, within the limits.")] = False,
    limit: Annotated[
        list[str] | None,
        option(
            value="COLUMN MAX", panel=_SET, help="Only sets whose COLUMN sums to at most MAX. Repeatable."
        ),
    ] = None,
    maximize: Annotated[bool, flag("--maximize", panel=_VALUES, help="Higher is better.")] = False,
    minimize: Annotated[bool, flag("--minimize", panel=_VALUES, help="Lower is better.")] = False,
    bounds: Annotated[
        tuple[str, str] | None, option(value="LO HI", panel=_VALUES, help="Every value lies in this range.")
    ] = None,
    sigma: Annotated[
        str | None,
        option(value="S", panel=_VALUES, help="Noise no wider than a Gaussian's with standard deviation S."),
    ] = None,
    means_within: Annotated[
        tuple[str, str] | None,
        option(
            value="LO HI", panel=_VALUES, help="With --sigma: the means' range, which some algorithms need."
        ),
    ] = None,
    normal: Annotated[bool, flag("--normal", panel=_VALUES, help="Gaussian noise of unknown size.")] = False,
    delta: Annotated[
        float | None,
        option(
            value="D",
            panel=WHEN_TO_STOP,
            help="Certify, with at most this chance of error. Without it, do the best within the budget.",
        ),
    ] = None,
    tolerance: options.Tolerance = None,
    budget: options.Budget = None,
    price: Annotated[str | None, option(value="P", panel=WHEN_TO_STOP, help="What one sample costs.")] = None,
    max_cost: options.MaxCost = None,
    on_failure: options.OnFailure = None,
    items: Annotated[
        Path | None,
        option(value="FILE", panel=_MORE, help="A finite test set: a CSV with the column `item`."),
    ] = None,
    history: Annotated[
        Path | None,
        option(value="FILE", panel=_MORE, help="Earlier observations, `arm,value`, in the order measured."),
    ] = None,
    rounds: Annotated[
        int | None, option(value="N", panel=_MORE, help="Aim for about N rounds, when results come slowly.")
    ] = None,
    min_round: Annotated[
        int, option(value="N", panel=_MORE, help="At least N samples a round, for many workers.")
    ] = 1,
    algorithm: Annotated[
        str | None,
        option(
            value="NAME",
            panel=_MORE,
            help=f"{', '.join(ALGORITHMS)}. Default: race with --delta, else challenger.",
        ),
    ] = None,
    solver: options.Solver = None,
    seed: Annotated[int | None, option(value="S", help="The same seed and values give the same run.")] = None,
    decimal: options.Decimal = None,
    as_json: options.Json = False,
) -> None:
    """Make a study from a CSV of arms.

    Say what to choose, the direction, and when to stop. --bounds, --sigma, --means-within and --price take numbers, or names of columns with a number for each arm.

    \b
    cpe-opt init prompts.db --arms prompts.csv --top 3 --maximize \\
        --bounds 0 1 --delta 0.05 --tolerance 0.02
    """  # noqa: E501
    kinds: dict[str, tuple[object, Callable[[ArmsFile], sets.DecisionSet]]] = {
        "--top": (top, lambda file: sets.TopK(file.names, top or 0)),
        "--per-group": (per_group, lambda file: sets.PerGroup(file.groups(), 1 if each is None else each)),
        "--one-block": (one_block, lambda file: sets.OneBlock(file.groups())),
        "--assignment": (
            assignment,
            lambda file: sets.Assignment(file.cells(), 1 if capacity is None else capacity),
        ),
        "--path": (ends, lambda file: file.path(ends or (), directed=not undirected)),
        "--spanning-tree": (spanning_tree, lambda file: sets.SpanningTree(file.links())),
        "--biclique": (biclique, lambda file: file.biclique(biclique or ())),
        "--explicit": (explicit, ArmsFile.listed_sets),
        "--subset": (subset, lambda file: sets.BinaryProgram(file.names, [])),
    }
    kind = _one_of({name: given for name, (given, _) in kinds.items()})
    _one_of({"--maximize": maximize, "--minimize": minimize})
    noises = {"--bounds": bounds, "--sigma": sigma, "--normal": normal}
    if delta is not None or any(noises.values()):
        _one_of(noises)
    _needs("--each", each, "--per-group", per_group)
    _needs("--capacity", capacity, "--assignment", assignment)
    _needs("--undirected", undirected, "--path", ends or spanning_tree)
    _needs("--means-within", means_within, "--sigma", sigma)
    _needs("--max-cost", max_cost, "--price", price)
    if os.path.lexists(path):
        raise Error(
            f"{path} already exists; `cpe-opt status` shows a study, and `init` needs a new file name"
        )

    file = ArmsFile(arms, decimal, holds_scores=arms in (items, history))
    family = kinds[kind][1](file)
    for column, most in map(_read_limit, limit or ()):
        family = family.limit(file.numbers(column), at_most=most)
    noise = _noise(file, bounds, sigma, means_within, normal)
    prices = None if price is None else file.number_or_column(price, "--price")
    pools = None if items is None else read_pools(items, family.arms)
    earlier = None
    if history is not None:
        earlier = as_history(read_records(history, family.arms, noise, decimal), family.arms, pools)
    with (
        naming_options(),
        Study(
            family,
            goal="max" if maximize else "min",
            noise=noise,
            delta=delta,
            tolerance=tolerance,
            budget=budget,
            max_cost=max_cost,
            price=prices,
            algorithm=algorithm,
            solver=solver,
            items=pools,
            history=earlier,
            min_round=min_round,
            rounds=rounds,
            on_failure=options.failure_policy(on_failure),
            seed=seed,
            storage=path,
        ) as study,
    ):
        _announce(study, path, as_json)


def _is_given(value: object) -> bool:
    return value is not None and value is not False


def _one_of(choices: Mapping[str, object]) -> str:
    given = [name for name, value in choices.items() if _is_given(value)]
    if len(given) != 1:
        raise UsageError(
            f"{' and '.join(given)} exclude each other" if given else f"give one of {', '.join(choices)}"
        )
    return given[0]


def _needs(name: str, value: object, other_name: str, other: object) -> None:
    if _is_given(value) and not _is_given(other):
        raise UsageError(f"{name} needs {other_name}")


def _read_limit(joined: str) -> tuple[str, float]:
    column, _, most = joined.partition(_JOINER)
    try:
        return column, float(most)
    except ValueError:
        raise UsageError("--limit takes a column and a number, as in --limit cost 2.5") from None


def _noise(
    file: ArmsFile,
    bounds: tuple[str, str] | None,
    sigma: str | None,
    means_within: tuple[str, str] | None,
    normal: bool,
) -> Noise | None:
    def read_range(ends: tuple[str, str], name: str) -> tuple[Any, Any]:
        return file.number_or_column(ends[0], name), file.number_or_column(ends[1], name)

    if bounds is not None:
        low, high = read_range(bounds, "--bounds")
        with naming_options():
            return Bounded(low, high)
    if sigma is not None:
        scale = file.number_or_column(sigma, "--sigma")
        means = None if means_within is None else read_range(means_within, "--means-within")
        with naming_options():
            return SubGaussian(scale, means)
    return Normal() if normal else None


def _announce(study: Study, path: Path, as_json: bool) -> None:
    result = study.result()
    if as_json:
        say_json({"arms": len(study.sets.arms), "history_size": result.history_size, "done": study.done})
        return
    earlier = f", with {counted(result.history_size, 'earlier observation')}" if result.history_size else ""
    say(f"Made {path}: {study.sets!r}{earlier}.")
    say(str(result) if study.done else "Next: `cpe-opt ask` and `tell`, or `run`, or `replay`.")
