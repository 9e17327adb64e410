"""Writes attention as one parallel loop over tiles of the scores, so that no more than a tile of them ever exists.

A front end fills in a `problem.Attention`. `forward` has the online softmax, `decoding` its form for a few queries, and
`backward` the gradients. `tiles` has what they share, and `masks` finds the tiles that can be skipped. Every product is
written by the engine in `codegen.matmul`.
"""
