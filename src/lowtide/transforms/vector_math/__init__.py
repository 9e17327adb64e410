"""Replaces math functions with inline code that works on any number of lanes.

`elementary` has the formulas, for f32. Everything else calls the C library one lane at a time.
"""

from lowtide.transforms.vector_math.expand import expand_math

__all__ = ["expand_math"]
