"""The optimiser for loop nests that were written one element at a time.

extract       scf loops -> statements over polynomials (`model`, with `indices` and `induction`)
dependences   subscripts and isl -> which iterations must keep their order
schedule      -> a `plan`: fission, fusion, interchange, tiles, skew, threads, vectors, `contractions`
checks, emit  -> run-time tests, then the new loops; `products` has those around the micro-kernel
"""
