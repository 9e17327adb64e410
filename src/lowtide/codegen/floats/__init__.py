"""Floating point: narrow types, contraction, and the formulas for math and special functions."""
