"""Writes Winograd's algorithm as one dispatch, so that only a thread's own caches see the transformed values.

`convolution` writes a convolution, `gradient` the gradient of its filters, and `tiles` has the steps that they share.
"""
