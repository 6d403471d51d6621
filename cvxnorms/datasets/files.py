"""Where the data are kept, and their readers. Nothing here uses the network."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import platformdirs

from cvxnorms.groups import Groups

EXPRESSION, PATHWAYS = "p53/expression.csv.gz", "p53/pathways.gmt"
SPECTRA, LABELS = "micromass/pure_spectra_matrix.csv", "micromass/pure_spectra_metadata.csv"


class P53(NamedTuple):
    """The raw `expression` of 4,301 genes in 50 cell lines, whether each is `mutant`, and 308
    `pathways` of those genes."""

    expression: pd.DataFrame
    mutant: pd.Series
    pathways: Groups


class MicroMass(NamedTuple):
    """The `intensities` of 1,300 peaks in 571 spectra, and the `labels` of each spectrum: its
    genus, species and strain. Spectra of one strain are replicates."""

    intensities: pd.DataFrame
    labels: pd.DataFrame


def folder() -> Path:
    """The folder that the environment variable CVXNORMS_DATA names, or else the user's cache."""
    return Path(
        os.environ.get("CVXNORMS_DATA") or platformdirs.user_cache_path("cvxnorms")
    ).expanduser()


def p53() -> P53:
    """Gene expression in cancer cell lines, with and without a mutation of p53.

    From Subramanian et al. (PNAS 102(43), 2005) with the gene sets of MSigDB 1.0, as shipped in
    the R package grpregOverlap (Zeng & Breheny, GPL-3). Raises `FileNotFoundError` until fetched.
    """
    table = _read(EXPRESSION, (50, 4302), ["mutant"], dtype=float)
    mutant = table.pop("mutant")
    return P53(table, mutant, Groups.from_gmt(_existing(PATHWAYS), table.columns))


def micromass() -> MicroMass:
    """MALDI-TOF mass spectra of bacteria, in 9 genera and 20 species.

    From Mahé, Veyrieras et al. at bioMérieux (Bioinformatics 30(9), 2014), as data set 253 of the
    UCI Machine Learning Repository (CC BY 4.0). Raises `FileNotFoundError` until fetched.
    """
    intensities = _read(SPECTRA, (571, 1300), [], sep=";", header=None, dtype=float)
    table = _read(LABELS, (571, 2), ["Species", "Strain"], sep=";", dtype={"Strain": int})
    genus = table.Species.str.split(".").str[0]
    labels = pd.DataFrame({"genus": genus, "species": table.Species, "strain": table.Strain})
    return MicroMass(intensities, labels)


def _existing(name: str) -> Path:
    if not (path := folder() / name).is_file():
        raise FileNotFoundError(f"{name} is not in {folder()}. Run: python -m cvxnorms.datasets")
    return path


def _read(name: str, shape: tuple[int, int], columns: list[str], **options: Any) -> pd.DataFrame:
    path = _existing(name)
    try:
        table = pd.read_csv(path, **options)
        if table.shape != shape:
            raise ValueError(f"its table has the shape {table.shape}, not {shape}")
        if missing := [column for column in columns if column not in table]:
            raise ValueError(f"its header lacks {missing}")
        if table.isin([np.nan, np.inf, -np.inf]).any(axis=None):
            raise ValueError("a cell is empty or not finite")
    except (ValueError, OverflowError, OSError, EOFError) as error:
        raise ValueError(
            f"{path} is not as published: {str(error).strip()}. "
            "Delete it, and run: python -m cvxnorms.datasets"
        ) from error
    return table
