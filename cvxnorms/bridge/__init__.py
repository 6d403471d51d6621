"""Everything that touches CVXPY's internals: the atom, compilation, and writing results back."""
