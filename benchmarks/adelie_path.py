"""Run by the Python that has adelie: fits the path in one .npz file, and writes another."""

import sys
import time

import adelie
import numpy as np

# The tolerance at which its objectives have about nine digits.
TOLERANCE = 1e-14


def main(source: str, target: str) -> None:
    data = np.load(source)
    X, y, logistic = np.asfortranarray(data["X"]), data["y"], bool(data["logistic"])
    family = adelie.glm.binomial if logistic else adelie.glm.gaussian
    options = {"groups": data["starts"], "penalty": data["weights"], "intercept": logistic}
    options |= {"lmda_path": data["lams"] / len(y), "tol": TOLERANCE, "irls_tol": TOLERANCE}
    seconds = []
    while len(seconds) < 3 and sum(seconds) < 1.5:
        start = time.process_time()
        fit = adelie.grpnet(
            X, family(y), early_exit=False, progress_bar=False, max_iters=10**8, **options
        )
        seconds.append(time.process_time() - start)
    np.savez(target, seconds=np.median(seconds), v=fit.betas.toarray(), b=fit.intercepts)


if __name__ == "__main__":
    main(*sys.argv[1:])
