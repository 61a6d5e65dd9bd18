"""Choose a scikit-learn model, by scoring all of them on the same random splits until one is certified.

The verdict is about the mean accuracy over random splits of this data set. More splits cannot make up for a
small data set: how the models rank on new data is a wider question.
"""

from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import cpe_opt as cpe

X, y = load_wine(return_X_y=True)
MODELS = {
    "linear discriminant": LinearDiscriminantAnalysis,
    "naive Bayes": GaussianNB,
    "nearest neighbours": KNeighborsClassifier,
    "tree": lambda: DecisionTreeClassifier(random_state=0),
}


def accuracy(model, seed):
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, random_state=seed)
    return MODELS[model]().fit(X_train, y_train).score(X_test, y_test)


result = cpe.explore(
    cpe.TopK(list(MODELS), 1),
    lambda trial: accuracy(trial.arm, trial.seed),
    goal="max",
    noise=cpe.Bounded(0, 1),
    delta=0.05,
    tolerance=0.01,
    paired=True,  # the i-th trial of every model has the same seed, and so the same split
    seed=0,
)

print(result)
print(result.to_dataframe()[["arm", "estimate", "samples"]].to_string(index=False))
