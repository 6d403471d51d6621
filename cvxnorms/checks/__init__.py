"""The judge. Every status and every bound comes from here; all other code only proposes points.

It reads the program in the user's own units, and imports no solver and no scaling. A claim is
accepted if it is exactly true once each number in the data has moved by `ROUNDING` of itself.
"""
