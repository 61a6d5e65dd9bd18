"""Decision sets: which combinations of arms may be chosen."""

from cpe_opt.sets.assignment import Assignment
from cpe_opt.sets.base import DecisionSet, Limited, Recipe
from cpe_opt.sets.biclique import Biclique
from cpe_opt.sets.binary_program import BinaryProgram
from cpe_opt.sets.binary_program.sat_model import SatModel
from cpe_opt.sets.explicit import Explicit
from cpe_opt.sets.matroid import Matroid
from cpe_opt.sets.one_block import OneBlock
from cpe_opt.sets.oracle_set import OracleSet
from cpe_opt.sets.path import Path
from cpe_opt.sets.spanning_tree import SpanningTree
from cpe_opt.sets.subset import Subset
from cpe_opt.sets.top_k import PerGroup, TopK
from cpe_solvers.errors import Error

__all__ = [
    "Assignment",
    "Biclique",
    "BinaryProgram",
    "DecisionSet",
    "Explicit",
    "Limited",
    "Matroid",
    "OneBlock",
    "OracleSet",
    "Path",
    "PerGroup",
    "Recipe",
    "SpanningTree",
    "Subset",
    "TopK",
    "rebuild",
]


def rebuild(recipe: Recipe) -> DecisionSet:
    """The set that gave this recipe."""
    if recipe.kind == "Plus":
        return rebuild(recipe.keywords["sets"]).plus(recipe.keywords["amounts"])
    if recipe.kind == "SatModel":
        return BinaryProgram(
            recipe.keywords["arms"], SatModel(recipe.keywords["text"], recipe.keywords["variables"])
        )
    kind = globals().get(recipe.kind)
    if not (isinstance(kind, type) and issubclass(kind, DecisionSet)):
        raise Error(f"this version has no decision set called {recipe.kind!r}")
    keywords = {
        name: rebuild(value) if isinstance(value, Recipe) else value
        for name, value in recipe.keywords.items()
    }
    return kind(**keywords)
