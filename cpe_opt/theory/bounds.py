import numpy as np


def harmonic(count: int) -> float:
    return float((1 / np.arange(1, count + 1)).sum())
