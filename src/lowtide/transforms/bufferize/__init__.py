"""Fuses tensor ops into loops over buffers.

    %x = to_tensor %in                      simd.map %n { ^bb(%i):
    %y = math.exp %x                  ->      %x = memref.load %in[%i]
    materialize %y in %out                    memref.store (math.exp %x), %out[%i] }

`analysis.fusion` decides which tensors get a buffer. `buffers` says where each one lives, `nests`
builds the loops that compute elements, `reductions` those that combine them, and `driver` walks the
function.
"""

from lowtide.transforms.bufferize.driver import bufferize

__all__ = ["bufferize"]
