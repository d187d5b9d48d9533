"""scikit-learn's grid search, unchanged, on a pool."""

import joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import sapwood

images, digits = load_digits(return_X_y=True)
search = GridSearchCV(SVC(), {"C": [1, 10], "gamma": [0.001, 0.01]}, cv=3, n_jobs=-1)

# For more machines, give the executor ssh=["lab1", "lab2"] or join="client.ticket".
with sapwood.Executor() as pool, joblib.parallel_config(backend="sapwood", executor=pool):
    search.fit(images, digits)
print(f"best gamma: {search.best_params_['gamma']}")
