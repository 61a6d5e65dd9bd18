"""The arguments and options that several commands share, and the library's objects that they stand for."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import typer

from cpe_opt.cli.output import UsageError
from cpe_opt.noise import Bounded, Empirical, Noise, Normal, SubGaussian
from cpe_opt.tables.arms import ArmsTable
from cpe_opt.tables.cells import DecimalMark
from cpe_opt.tables.log import Log, read_log
from cpe_solvers.errors import Error
from cpe_solvers.registry import SOLVER_NAMES

# The panels of the help.
SET, VALUES, STOP = "What to choose", "The values", "When to stop"
COLUMNS, METHOD = "Columns of recorded values", "Data and method"


def argument(value: str, help: str) -> Any:
    return typer.Argument(metavar=value, help=help, show_default=False)


def option(
    value: str | None, help: str, panel: str | None = None, default: Any = None, names: str = "", **more: Any
) -> Any:
    """Unless it has `names`, it is called as its parameter is."""
    shown: dict[str, Any] = {"metavar": value, "help": help, "rich_help_panel": panel, "show_default": False}
    return typer.Option(default, *names.split(), **shown | more)


def flag(name: str, help: str, panel: str | None = None, **more: Any) -> Any:
    return option(
        " ", help, panel, False, name, **more
    )  # or the help would show <bool>, as if it took a value


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it: each parameter that is a dataclass is spread into its options."""

    def spread(**given: Any) -> None:
        _call(command, given)

    parameters = list(_parameters(command))
    vars(spread)["__signature__"] = inspect.Signature(parameters)
    spread.__annotations__ = {each.name: each.annotation for each in parameters}
    spread.__name__, spread.__doc__ = command.__name__, command.__doc__
    return spread


def _parameters(function: Any) -> Iterator[inspect.Parameter]:
    for each in inspect.signature(function).parameters.values():
        if is_dataclass(each.annotation):
            yield from _parameters(each.annotation)
        else:
            yield each.replace(kind=each.KEYWORD_ONLY)


def _call(function: Any, given: Mapping[str, Any]) -> Any:
    kinds = {name: each.annotation for name, each in inspect.signature(function).parameters.items()}
    return function(
        **{name: _call(kind, given) if is_dataclass(kind) else given[name] for name, kind in kinds.items()}
    )


STUDY = argument("STUDY", "The study's file.")
JSON = flag("--json", "Print JSON.")
DECIMAL = option(None, "The decimal mark, where a number like 1,234 leaves it open.")
SOLVER = option("NAME", f"The disagreement test: {', '.join(SOLVER_NAMES)}. Default: auto.")


@dataclass(frozen=True)
class LimitOptions:
    tolerance: float | None = option("E", "How far the chosen set's total may be from the best.", STOP)
    budget: float | None = option("N", "The most samples to take.", STOP)
    max_cost: float | None = option("AMOUNT", "The most to spend, at each arm's --price.", STOP)
    on_failure: str | None = option(
        "stop|retry|NUMBER",
        "After a failed trial: stop (the default), record this number, or retry. "
        "Retry only if failures are unrelated to the values.",
        STOP,
    )

    def keywords(self) -> dict[str, Any]:
        """As a study takes them."""
        keywords = dict(vars(self))
        with suppress(ValueError):
            keywords["on_failure"] = float(self.on_failure or "")
        return keywords


@dataclass(frozen=True)
class NoiseOptions:
    bounds: tuple[str, str] | None = option("LO HI", "Every value lies in this range.", VALUES)
    empirical: bool = flag("--empirical", "No known range: values far outside those seen are rare.", VALUES)
    sigma: str | None = option("S", "Noise no wider than a Gaussian's with standard deviation S.", VALUES)
    means_within: tuple[str, str] | None = option(
        "LO HI", "With --sigma: the means' range, which some algorithms need.", VALUES
    )
    normal: bool = flag("--normal", "Gaussian noise of unknown size.", VALUES)

    def given(self, *, required: bool = False) -> str | None:
        """The option that names the model."""
        needs("--means-within", self.means_within, "--sigma", self.sigma)
        models = {"--bounds": self.bounds, "--sigma": self.sigma, "--normal": self.normal}
        return one_of(models | {"--empirical": self.empirical}, required=required)

    def model(self, arms: ArmsTable) -> Noise | None:
        read = arms.number_or_column
        ends = [read(end, "--bounds") for end in self.bounds or ()]
        sigma = None if self.sigma is None else read(self.sigma, "--sigma")
        means: Any = self.means_within and tuple(read(end, "--means-within") for end in self.means_within)
        try:
            if ends:
                return Bounded(*ends)
            if sigma is not None:
                return SubGaussian(sigma, means)
        except Error as error:
            raise Error(f"{self.given()}: {error}") from None
        return Normal() if self.normal else Empirical() if self.empirical else None


@dataclass(frozen=True)
class ColumnOptions:
    arm: str | None = option("COLUMN", "The arm's column. A dotted name reaches into records.", COLUMNS)
    item: str | None = option("COLUMN", "The item's column.", COLUMNS)
    value: str | None = option("COLUMN", "The value's column.", COLUMNS)
    values: str | None = option("C=1,I=0", "What each grade is worth.", COLUMNS)
    decimal: DecimalMark | None = DECIMAL

    def read(self, path: Path) -> Log:
        grades = None if self.values is None else dict(map(_read_grade, self.values.split(",")))
        return read_log(
            path, arm=self.arm, item=self.item, value=self.value, values=grades, decimal=self.decimal
        )


def one_of(choices: Mapping[str, object], *, required: bool = False) -> str | None:
    given = [name for name, value in choices.items() if _is_given(value)]
    if len(given) > 1:
        raise UsageError(f"{' and '.join(given)} exclude each other")
    if required and not given:
        raise UsageError(f"give one of {', '.join(choices)}")
    return given[0] if given else None


def needs(name: str, value: object, other_name: str, other: object) -> None:
    if _is_given(value) and not _is_given(other):
        raise UsageError(f"{name} needs {other_name}")


def _is_given(value: object) -> bool:
    return value is not None and value is not False


def _read_grade(text: str) -> tuple[str, float | None]:
    grade, sign, worth = text.rpartition("=")
    try:
        return grade, float(worth) if worth.strip() or not sign else None
    except ValueError:
        raise UsageError(f"--values takes grades and numbers, as in C=1,I=0, not {text!r}") from None
