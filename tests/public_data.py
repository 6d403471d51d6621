"""Public data sets. A test that needs one is skipped until it is fetched."""

import numpy as np
import pytest

from cvxnorms import datasets


def data_file(name):
    if not (path := datasets.folder() / name).exists():
        pytest.skip(f"{name} is not in the folder of public data")
    return path


def pitprops():
    return datasets.pitprops().to_numpy()


def p53():
    data_file("p53")
    expression, mutant, pathways = datasets.p53()
    X, y = np.log1p(expression.to_numpy()), mutant.to_numpy()
    return (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean(), pathways
