"""The pitprops correlations, from the table of Jeffers (Applied Statistics 16, 1967)."""

import numpy as np
import pandas as pd

# Below the diagonal, in thousandths.
CORRELATIONS: dict[str, list[int]] = {
    "topdiam": [],
    "length": [954],
    "moist": [364, 297],
    "testsg": [342, 284, 882],
    "ovensg": [-129, -118, -148, 220],
    "ringtop": [313, 291, 153, 381, 364],
    "ringbut": [496, 503, -29, 174, 296, 813],
    "bowmax": [424, 419, -54, -59, 4, 90, 372],
    "bowdist": [592, 648, 125, 137, -39, 211, 465, 482],
    "whorls": [545, 569, -81, -14, 37, 274, 679, 557, 526],
    "clear": [84, 76, 162, 97, -91, -36, -113, 61, 85, -319],
    "knots": [-19, -36, 220, 169, -145, 24, -232, -357, -127, -368, 29],
    "diaknot": [134, 144, 126, 15, -208, -329, -424, -202, -76, -291, 7, 184],
}


def pitprops() -> pd.DataFrame:
    """The correlations of 13 measurements on timber props (Jeffers 1967). It needs no download."""
    names, lower = list(CORRELATIONS), np.zeros((13, 13))
    lower[np.tril_indices(13, -1)] = np.concatenate(list(CORRELATIONS.values())) / 1000
    return pd.DataFrame(lower + lower.T + np.eye(13), names, names)
