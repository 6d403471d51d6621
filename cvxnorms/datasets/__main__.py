"""Fetch the public data of the notebooks into a cache, or into the folder CVXNORMS_DATA."""

import argparse

from cvxnorms.datasets.download import fetch


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m cvxnorms.datasets", description=__doc__)
    parser.parse_args()
    try:
        print(f"The data are in {fetch()}.")
    except OSError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
