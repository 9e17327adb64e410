"""The optimiser for loop nests that were written one element at a time.

extract       scf loops -> statements over polynomials (`model`, with `indices` and `induction`)
dependences   subscripts and isl -> which iterations must keep their order
schedule      -> a `plan`: fission, fusion, interchange, threads, vectors, `contractions`, `stencils`
gates, checks -> run-time tests: is it worth it, and is it right?
emit          -> the new loops; `products` has those around the micro-kernel

`optimise` runs these in order.
"""
