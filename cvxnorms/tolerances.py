"""The tolerances that several parts share. All are relative."""

# What storing a number and a few operations on it can lose: four times the machine epsilon.
ROUNDING = 2.0**-50
# What a sum of some dozens of terms can leave in place of 0, as in a user's right-hand side.
SUM_ROUNDING = 16 * ROUNDING
# What a factorisation or a long computation can lose. A result below it has no digit left.
NOISE = 1e-13
