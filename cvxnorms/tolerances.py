"""The tolerances that several parts share. All are relative."""

# What storing a number and a few operations on it can lose: four times the machine epsilon.
ROUNDING = 2.0**-50
# What a sum of some dozens of terms can leave in place of 0, as in a user's right-hand side.
SUM_ROUNDING = 16 * ROUNDING
# What a factorisation or a long computation can lose. A result below it has no digit left.
NOISE = 1e-13
# A part this small beside the whole is rounding error that has built up, and not structure.
NEGLIGIBLE = 1e-12
# The gap to which a norm's value is certified: what a polished conic solve reliably reaches.
VALUE_TOLERANCE = 1e-9
# The gap of the value that CVXPY reads. Its middle is right to 1e-6, with 2e-7 of noise left out.
ESTIMATE_GAP = 1.6e-6
# What rounding to single precision can lose: eight times its machine epsilon.
SINGLE_ROUNDING = 1e-6
