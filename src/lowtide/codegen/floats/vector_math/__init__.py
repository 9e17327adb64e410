"""Replaces math functions with inline code that works on any number of lanes.

`elementary` and `derived` have the formulas. Everything else calls the C library one lane at a time.
"""

from lowtide.codegen.floats.vector_math.expand import expand_math

__all__ = ["expand_math"]
