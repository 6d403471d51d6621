"""Groups of features, and their readers."""

from cvxnorms.groups.collection import Groups

__all__ = ["Groups"]
