"""Turns `simd` loops into loops over machine vectors.

    for each run:                      # see lanes.py
      if every mask is on:   wide loop, without masks
      if every mask is off:  wide loop, without the masked accesses
      for what is left:      one vector at a time, under a mask

A wide vector is several registers long. LLVM splits it, which unrolls the loop and gives a reduction
several accumulators; `pressure` keeps it short enough for the registers. `runs` finds the runs,
`widen` makes a body's vector code, `accesses` its loads and stores, `combine` the state of reductions
and scans, and `loops` puts them together. `scalar` is the general path, for any loop that `loops`
declines.
"""

from lowtide.codegen.vectorize.loops import vectorize
from lowtide.codegen.vectorize.scalar import lower_simd

__all__ = ["lower_simd", "vectorize"]
