"""Represents a tensor as a formula: one element in terms of its indices and of loads from flat buffers.

    transpose(x) + 1, for x of 4x8:     [i, j] -> addf(x[8 j + i], 1)

Fusing two ops is then substitution, a reshape or transpose is index arithmetic that mostly cancels, and a layout
is the order of some loops. `nodes` has the graph and `indices` its arithmetic. `loops` splits and merges loops,
`stages` and `contractions` say what a loop nest computes, and `reader` and `writer` go from and to the IR.
"""
