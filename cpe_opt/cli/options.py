"""The arguments and options that several commands share, and the library's objects that they stand for."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer
from typer.core import TyperCommand

from cpe_opt import sets
from cpe_opt.cli.output import UsageError
from cpe_opt.noise import Bounded, Empirical, Noise, Normal, SubGaussian
from cpe_opt.study import Study
from cpe_opt.tables.arms import ArmsTable
from cpe_opt.tables.log import Log, read_log
from cpe_opt.tables.numbers import DecimalMark
from cpe_solvers.errors import Error
from cpe_solvers.registry import SOLVER_NAMES

SET, VALUES, WHEN_TO_STOP = "What to choose", "The values", "When to stop"
COLUMNS, METHOD = "Columns of recorded values", "Data and method"
_JOINER = "\0"  # no argument can hold it

# Turns an option's text, given the option's name, into a number or a number for each arm.
PerArmReader: TypeAlias = Callable[[str, str], Any]


def option(*names: str, help: str, value: str | None = None, panel: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=value, rich_help_panel=panel, show_default=False, **more)


def flag(name: str, **more: Any) -> Any:
    return option(name, value=" ", **more)  # or the help would show <bool>, as if it took a value


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it: each parameter that is a dataclass is spread into its options."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def spread(**given: Any) -> None:
        made = {name: groups[name](**{field: given.pop(field) for field in members[name]}) for name in groups}
        command(**given, **made)

    parameters = [each for name in own for each in members.get(name, {name: own[name]}).values()]
    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    vars(spread)["__signature__"] = signature
    spread.__annotations__ = {each.name: each.annotation for each in parameters}
    spread.__name__, spread.__doc__ = command.__name__, command.__doc__
    return spread


class WithLimits(TyperCommand):
    """Typer cannot repeat an option that takes two values, so each `--limit` has its two joined first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = list(args)
        for place in reversed(range(len(args))):
            if args[place] == "--limit":
                args[place + 1 : place + 3] = [_JOINER.join(args[place + 1 : place + 3])]
        return super().parse_args(ctx, args)


StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's file.", show_default=False)]
Json = Annotated[bool, flag("--json", help="Print JSON.")]
Decimal = Annotated[
    DecimalMark | None,
    option("--decimal", help="The decimal mark, where a number like 1,234 leaves it open."),
]
Solver = Annotated[
    str | None, option(value="NAME", help=f"The disagreement test: {', '.join(SOLVER_NAMES)}. Default: auto.")
]
Tolerance = Annotated[
    float | None,
    option(value="E", panel=WHEN_TO_STOP, help="How far the chosen set's total may be from the best."),
]
Budget = Annotated[float | None, option(value="N", panel=WHEN_TO_STOP, help="The most samples to take.")]
MaxCost = Annotated[
    float | None, option(value="AMOUNT", panel=WHEN_TO_STOP, help="The most to spend, at each arm's --price.")
]
OnFailure = Annotated[
    str | None,
    option(
        value="stop|retry|NUMBER",
        panel=WHEN_TO_STOP,
        help="After a failed trial: stop (the default), record this number, or retry. "
        "Retry only if failures are unrelated to the values.",
    ),
]
Maximize = Annotated[bool, flag("--maximize", panel=VALUES, help="Higher is better.")]
Minimize = Annotated[bool, flag("--minimize", panel=VALUES, help="Lower is better.")]


@dataclass(frozen=True)
class SetOptions:
    top: Annotated[int | None, option(value="K", panel=SET, help="Any K arms.")] = None
    per_group: Annotated[bool, flag("--per-group", panel=SET, help="An arm from each `group`.")] = False
    each: Annotated[int | None, option(value="K", panel=SET, help="With --per-group: K from each.")] = None
    one_block: Annotated[bool, flag("--one-block", panel=SET, help="One whole `group`.")] = False
    assignment: Annotated[bool, flag("--assignment", panel=SET, help="A matching of `left` and `right`.")] = (
        False
    )
    capacity: Annotated[
        int | None,
        option(value="N", panel=SET, help="With --assignment: N partners for each on the smaller side."),
    ] = None
    ends: Annotated[
        tuple[str, str] | None,
        option("--path", value="S T", panel=SET, help="A path from S to T, along `source` to `target`."),
    ] = None
    undirected: Annotated[bool, flag("--undirected", panel=SET, help="With --path: links run both ways.")] = (
        False
    )
    spanning_tree: Annotated[
        bool, flag("--spanning-tree", panel=SET, help="A tree that joins every `source` and `target`.")
    ] = False
    biclique: Annotated[
        tuple[int, int] | None,
        option(value="R C", panel=SET, help="All pairs of R of the `left` and C of the `right`."),
    ] = None
    explicit: Annotated[
        bool, flag("--explicit", panel=SET, help="One `set`; an arm has a row for each set that it is in.")
    ] = False
    subset: Annotated[bool, flag("--subset", panel=SET, help="Any arms at all; see --limit and --plus.")] = (
        False
    )
    limit: Annotated[
        list[str] | None,
        option(value="COLUMN MAX", panel=SET, help="Only sets whose COLUMN sums to at most MAX. Repeatable."),
    ] = None
    plus: Annotated[
        list[str] | None,
        option(
            value="AMOUNT", panel=SET, help="Add a known number, or column, to each arm's worth. Repeatable."
        ),
    ] = None

    def builder(self, *, required: bool) -> Callable[[ArmsTable], sets.DecisionSet]:
        """Checks the options at once, before any file is read. Without a kind of set, it is the best arm."""
        each, capacity, top = (1 if n is None else n for n in (self.each, self.capacity, self.top))
        kinds: dict[str, tuple[object, Callable[[ArmsTable], sets.DecisionSet]]] = {
            "--top": (self.top, lambda arms: sets.TopK(arms.names, top)),
            "--per-group": (self.per_group, lambda arms: sets.PerGroup(arms.groups(), each)),
            "--one-block": (self.one_block, lambda arms: sets.OneBlock(arms.groups())),
            "--assignment": (self.assignment, lambda arms: sets.Assignment(arms.cells(), capacity)),
            "--path": (self.ends, lambda arms: arms.path(self.ends or (), directed=not self.undirected)),
            "--spanning-tree": (self.spanning_tree, lambda arms: sets.SpanningTree(arms.links())),
            "--biclique": (self.biclique, lambda arms: arms.biclique(self.biclique or ())),
            "--explicit": (self.explicit, ArmsTable.listed_sets),
            "--subset": (self.subset, lambda arms: sets.Subset(arms.names)),
        }
        kind = one_of({name: given for name, (given, _) in kinds.items()}, required=required) or "--top"
        needs("--each", self.each, "--per-group", self.per_group)
        needs("--capacity", self.capacity, "--assignment", self.assignment)
        needs("--undirected", self.undirected, "--path", self.ends or self.spanning_tree)
        limits = list(map(_read_limit, self.limit or ()))

        def build(arms: ArmsTable) -> sets.DecisionSet:
            family = kinds[kind][1](arms)
            for column, most in limits:
                family = family.limit(arms.numbers(column), at_most=most)
            for amount in self.plus or ():
                family = family.plus(arms.amounts(amount, "--plus"))
            return family

        return build


@dataclass(frozen=True)
class NoiseOptions:
    bounds: Annotated[
        tuple[str, str] | None, option(value="LO HI", panel=VALUES, help="Every value lies in this range.")
    ] = None
    empirical: Annotated[
        bool,
        flag("--empirical", panel=VALUES, help="No known range: values far outside those seen are rare."),
    ] = False
    sigma: Annotated[
        str | None,
        option(value="S", panel=VALUES, help="Noise no wider than a Gaussian's with standard deviation S."),
    ] = None
    means_within: Annotated[
        tuple[str, str] | None,
        option(
            value="LO HI", panel=VALUES, help="With --sigma: the means' range, which some algorithms need."
        ),
    ] = None
    normal: Annotated[bool, flag("--normal", panel=VALUES, help="Gaussian noise of unknown size.")] = False

    def check(self, *, required: bool) -> str | None:
        """The option that was given."""
        needs("--means-within", self.means_within, "--sigma", self.sigma)
        models = {"--bounds": self.bounds, "--sigma": self.sigma, "--normal": self.normal}
        return one_of(models | {"--empirical": self.empirical}, required=required)

    def model(self, read: PerArmReader) -> Noise | None:
        name = self.check(required=False)
        ends = [read(end, "--bounds") for end in self.bounds or ()]
        sigma = None if self.sigma is None else read(self.sigma, "--sigma")
        means: Any = self.means_within and tuple(read(end, "--means-within") for end in self.means_within)
        try:
            if ends:
                return Bounded(*ends)
            if sigma is not None:
                return SubGaussian(sigma, means)
        except Error as error:
            raise Error(f"{name}: {error}") from None
        return Normal() if self.normal else Empirical() if self.empirical else None


@dataclass(frozen=True)
class ColumnOptions:
    arm: Annotated[
        str | None,
        option(value="COLUMN", panel=COLUMNS, help="The arm's column. A dotted name reaches into records."),
    ] = None
    item: Annotated[str | None, option(value="COLUMN", panel=COLUMNS, help="The item's column.")] = None
    value: Annotated[str | None, option(value="COLUMN", panel=COLUMNS, help="The value's column.")] = None
    values: Annotated[
        str | None, option(value="C=1,I=0", panel=COLUMNS, help="What each grade is worth.")
    ] = None
    decimal: Decimal = None

    def read(self, path: Path) -> Log:
        grades = None if self.values is None else dict(map(_read_grade, self.values.split(",")))
        return read_log(
            path, arm=self.arm, item=self.item, value=self.value, values=grades, decimal=self.decimal
        )


def goal(maximize: bool, minimize: bool) -> Any:
    one_of({"--maximize": maximize, "--minimize": minimize}, required=True)
    return "max" if maximize else "min"


def failure_policy(given: str | None) -> Any:
    try:
        return None if given is None else float(given)
    except ValueError:
        return given


def one_of(choices: Mapping[str, object], *, required: bool) -> str | None:
    given = [name for name, value in choices.items() if _is_given(value)]
    if len(given) > 1:
        raise UsageError(f"{' and '.join(given)} exclude each other")
    if required and not given:
        raise UsageError(f"give one of {', '.join(choices)}")
    return given[0] if given else None


def needs(name: str, value: object, other_name: str, other: object) -> None:
    if _is_given(value) and not _is_given(other):
        raise UsageError(f"{name} needs {other_name}")


@contextmanager
def open_for_trials(path: Path, *, real: bool = True) -> Iterator[Study]:
    """A study whose trials each take one value: a measured one if `real`, else a replayed one."""
    with Study.open(path) as study:
        if study.settings.batched:
            raise Error(f"{path} was made with batched trials, which only Python can answer")
        if real and study.replayed:
            raise Error(
                f"this study is a replay of {study.replayed.name}, so it takes no measurements; "
                "make a new one with `cpe-opt init`"
            )
        yield study


def _is_given(value: object) -> bool:
    return value is not None and value is not False


def _read_limit(joined: str) -> tuple[str, float]:
    column, _, most = joined.partition(_JOINER)
    try:
        return column, float(most)
    except ValueError:
        raise UsageError("--limit takes a column and a number, as in --limit cost 2.5") from None


def _read_grade(text: str) -> tuple[str, float | None]:
    grade, sign, worth = text.rpartition("=")
    try:
        return grade, float(worth) if worth.strip() or not sign else None
    except ValueError:
        raise UsageError(f"--values takes grades and numbers, as in C=1,I=0, not {text!r}") from None
