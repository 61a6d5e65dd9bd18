"""Choose a model for each task, within a limit on the serving cost, from a finite test set.

The models and their scores are simulated. For real ones, let `score` call the model and grade its answer.
"""

import numpy as np

import cpe_opt as cpe

PRICE = {"tiny": 0.001, "small": 0.002, "medium": 0.006, "large": 0.02}  # dollars a question
SKILL = {  # each model's chance of a right answer, which the study does not know
    "maths": {"tiny": 0.22, "small": 0.41, "medium": 0.60, "large": 0.86},
    "code": {"tiny": 0.30, "small": 0.48, "medium": 0.74, "large": 0.81},
    "summaries": {"tiny": 0.71, "small": 0.83, "medium": 0.85, "large": 0.88},
    "translation": {"tiny": 0.55, "small": 0.79, "medium": 0.84, "large": 0.90},
}
QUESTIONS = range(2_000)  # for each task

options = {task: [(task, model) for model in PRICE] for task in SKILL}
price = {(task, model): PRICE[model] for task in SKILL for model in PRICE}
rng = np.random.default_rng(0)
is_right = {(task, model): rng.random(len(QUESTIONS)) < SKILL[task][model] for task, model in price}


def score(trial):
    """Ask the model of `trial.arm` the question `trial.item`: 1 if it is right, else 0."""
    return float(is_right[trial.arm][trial.item])


# Two limits on cost: what the chosen models may cost to serve, and what finding them may cost.
routings = cpe.PerGroup(options).limit(price, at_most=0.03)
result = cpe.explore(
    routings,
    score,
    goal="max",
    noise=cpe.Bounded(0, 1),
    delta=0.05,
    items=QUESTIONS,  # no model gets a question twice
    price=price,
    max_cost=100,
    seed=0,
)

print(result)
print(f"Spent ${result.cost:.0f}. Scoring everything costs ${len(QUESTIONS) * sum(price.values()):.0f}.")
print("Wrote", cpe.report.write_html(result, "model_routing.html", title="A model for each task"))
