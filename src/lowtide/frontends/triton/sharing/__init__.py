"""Shares the main loop of a lone program among threads, as libraries launch a backward pass on a CPU.

`loops` finds such a loop, `independence` tests at launch that its iterations touch different memory, `terms`
plans what its totals need, and `turns` rewrites the kernel. The results are those of the loop as it was written, since
sums still take their terms in order.
"""
