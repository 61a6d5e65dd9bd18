"""Choose how many clerks to staff, by simulating every choice on the same days.

With `paired=True` the i-th trial of every arm gets the same `trial.rng`, so a busy day is busy for all,
and only their differences have to be told from noise.
"""

import heapq

import cpe_opt as cpe

CUSTOMERS = 60
WAGE = 0.5  # a minute
PATIENCE = 0.1  # the cost of a minute's waiting
# An arm is a number of clerks, and whether they have scanners, which cost extra and save a fifth of the time.
PLANS = [(clerks, tools) for clerks in (2, 3, 4, 5) for tools in ("by hand", "scanners")]


def cost_of_a_day(plan, rng):
    clerks, tools = plan
    speed, rate = (0.8, WAGE + 0.1) if tools == "scanners" else (1.0, WAGE)
    # Every plan draws the same numbers in the same order, so that each customer is the same for all.
    arrivals = rng.exponential(1.0, CUSTOMERS).cumsum()
    jobs = rng.lognormal(0.8, 0.6, CUSTOMERS)
    free_at, waited = [0.0] * clerks, 0.0
    for arrival, job in zip(arrivals.tolist(), jobs.tolist(), strict=True):
        start = max(arrival, free_at[0])
        heapq.heapreplace(free_at, start + speed * job)
        waited += start - arrival
    return PATIENCE * waited + rate * clerks * max(free_at)


result = cpe.explore(
    cpe.TopK(PLANS, 1),
    lambda trial: cost_of_a_day(trial.arm, trial.rng),
    goal="min",
    noise=cpe.Empirical(),  # a day's cost has no upper bound, so the verdict rests on the range that was seen
    delta=0.05,
    tolerance=0.5,
    paired=True,
    seed=0,
)

print(result)
