"""Use a PuLP model as the decision set: which features to ship, when their gains must be measured.

The gains are simulated; the study sees only noisy values. They must add up over the features of a set.
"""

import pulp

import cpe_opt as cpe

WEEKS = {"search": 4, "filters": 2, "login": 5, "wishlist": 1, "reviews": 3, "chat": 4, "popup": 1}
GAIN = {"search": 1.9, "filters": 1.4, "login": 0.4, "wishlist": 1.1, "reviews": 1.6, "chat": 1, "popup": -1}

# Only the constraints: the arms' gains are what has to be learned.
model = pulp.LpProblem("release")
ship = {feature: model.add_variable(feature, cat="Binary") for feature in WEEKS}
model += pulp.lpSum(WEEKS[feature] * ship[feature] for feature in WEEKS) <= 15
model += ship["filters"] <= ship["search"]
model += ship["wishlist"] + ship["reviews"] <= 2 * ship["login"]
model += ship["chat"] + ship["popup"] <= 1

result = cpe.explore(
    cpe.BinaryProgram.from_pulp(model, arms=ship),
    lambda trial: trial.rng.normal(GAIN[trial.arm], 2.0),
    goal="max",
    noise=cpe.SubGaussian(2.0),
    delta=0.05,
    tolerance=0.1,
    seed=0,
)

print(result)
print(result.to_dataframe().to_string(index=False, float_format="{:.2f}".format))
