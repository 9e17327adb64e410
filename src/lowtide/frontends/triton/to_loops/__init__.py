"""Fuses tensor ops into loops over buffers.

    %x = to_tensor %in                      simd.map %n { ^bb(%i):
    %y = math.exp %x                  ->      %x = memref.load %in[%i]
    materialize %y in %out                    memref.store (math.exp %x), %out[%i] }

`fusion` decides which tensors get a buffer. `buffers` says where each one lives, `nests`
builds the loops that compute elements, `reductions` those that combine them, and `bufferize` walks the
function. `pack_matmul` and `defer_matmul` fit a kernel's dots to the micro-kernel.
"""
