"""How hard a problem is: its geometry, its gaps, and upper and lower bounds on samples."""

from cpe_opt.theory.bounds import (
    Allocation,
    accept_reject_error,
    best_allocation,
    chen_2014,
    chen_2017,
    disagreement_samples,
    gabillon_2016,
    least_samples,
    refined_samples,
    uniform_samples,
    width,
)
from cpe_opt.theory.gaps import Instance
from cpe_opt.theory.spheres import Geometry, geometry

__all__ = [
    "Allocation",
    "Geometry",
    "Instance",
    "accept_reject_error",
    "best_allocation",
    "chen_2014",
    "chen_2017",
    "disagreement_samples",
    "gabillon_2016",
    "geometry",
    "least_samples",
    "refined_samples",
    "uniform_samples",
    "width",
]
