"""CSAR (Chen, Lin, King, Lyu and Chen, 2014): successive accepts and rejects on a shrinking face."""

from __future__ import annotations

import numpy as np

from cpe_opt.algorithms.published import Phased
from cpe_solvers.arrays import OPEN, Face, Mask
from cpe_solvers.oracle import challengers


class CSAR(Phased):
    """An arm's gap is what the leader loses by changing it, with the decided arms fixed."""

    name = "csar"

    def _clearest(self, decided: Face) -> tuple[int, Mask]:
        margins = challengers(self.oracle, self.tally.means, decided)
        return int(np.where(decided == OPEN, margins.loss, -np.inf).argmax()), margins.chosen
