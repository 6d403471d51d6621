"""The public data of the notebooks. ``python -m cvxnorms.datasets`` fetches it, once."""

try:
    import pandas  # noqa: F401
    import platformdirs  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"cvxnorms.datasets needs {error.name}. Install the data extra: pip install '.[data]'."
    ) from error

from cvxnorms.datasets.download import fetch
from cvxnorms.datasets.files import P53, MicroMass, folder, micromass, p53
from cvxnorms.datasets.jeffers import pitprops

__all__ = ["P53", "MicroMass", "fetch", "folder", "micromass", "p53", "pitprops"]
