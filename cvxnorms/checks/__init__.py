"""The judge: what a point or a ray proves. Solvers only propose them.

It reads the program in the user's own units, and imports no solver and no scaling. A claim is
accepted if it is exactly true for some data within rounding of the given data: `ROUNDING` of each
term in a cone program, with the known error of its constants, and `SUM_ROUNDING` in `duality`.

`solving.loop` joins these verdicts with the prices of the blocks left out, to give the status.
Those prices, like a norm's other closed forms, are trusted to their stated accuracy.
"""
