"""Cone programs as matrices: the ways to propose a point for the judge. CVXPY is not imported."""
