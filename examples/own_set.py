"""Write a decision set: the hours at which to send a reminder, never two in a row.

A set needs only `arms` and an exact `maximize`. The responses are simulated.
"""

import numpy as np

import cpe_opt as cpe


class NoTwoInARow(cpe.DecisionSet):
    def __init__(self, arms):
        self.arms = tuple(arms)

    def maximize(self, weights, fixed):
        """The best set as a mask, or None if there is none. Weights may have any sign.

        `fixed[i]` is 1 if arm i must be in, 0 if it must be out, and -1 if it is free.
        """
        weights = np.where(fixed == -1, weights, 0)  # a fixed arm's weight could only cost precision
        impossible = (-np.inf, [])
        # The best (total, arms) so far that leaves out the last arm, and the best that takes it.
        left, taken = (0.0, []), impossible
        for arm, weight in enumerate(weights):
            left, taken = (
                impossible if fixed[arm] == 1 else max(left, taken),
                impossible if fixed[arm] == 0 else (left[0] + weight, [*left[1], arm]),
            )
        total, chosen = max(left, taken)
        return None if total == -np.inf else np.isin(range(len(weights)), chosen)


GAIN = {"8h": 0.5, "9h": 0.9, "10h": 0.1, "11h": -0.4, "12h": 0.7, "13h": 1.0, "14h": 0.8, "15h": -0.2}

schedules = NoTwoInARow(GAIN)
cpe.testing.check_set(schedules)  # a wrong oracle would void the certificate, so test it first

result = cpe.explore(
    schedules,
    lambda trial: trial.rng.normal(GAIN[trial.arm], 1.0),
    goal="max",
    noise=cpe.SubGaussian(1.0),
    delta=0.05,
    tolerance=0.05,
    seed=0,
)
print(result)
