"""Claims: the regions that a certificate may rest on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cpe_solvers.arrays import Mask, Vector
from cpe_solvers.region import Region


@dataclass(frozen=True, slots=True)
class Claim:
    """A region that holds the best set. With a favourite, only that set's constraint is known to hold."""

    region: Region
    favourite: Mask | None = None
    stake: float = 0.0  # B, for the claim of a single bet

    def covers(self, chosen: Mask) -> bool:
        return self.favourite is None or bool((self.favourite == chosen).all())


def pool(claims: list[Claim], gains: Vector) -> Claim:
    """One claim from the summed wealth of several bets on the same favourite.

    Any `gains` give a valid claim. It is tightest against a rival with these bounded gains in the claims.
    """
    stakes = np.array([claim.stake for claim in claims])
    log_wealth = -stakes * gains
    shares = np.exp(np.maximum(log_wealth - log_wealth.max(), -30))
    shares /= shares.sum()
    weights = shares * stakes / (shares @ stakes)
    slack = weights @ [claim.region.slack for claim in claims] + shares @ np.log(shares) / (shares @ stakes)
    centre = weights @ [claim.region.centre for claim in claims]
    radius = weights @ [claim.region.radius for claim in claims]
    return Claim(Region(centre, radius, float(slack)), claims[0].favourite)
