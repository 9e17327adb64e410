"""Turns the function of each dispatch into loops on threads, whose innermost ones are for the vectorizer.

    func @dispatch0(%x: tensor, %n) -> tensor { generics }   ->   func @dispatch0(%x: ptr, %n, %result: ptr) { loops }

`dispatch_to_loops` reads the jobs and picks the shape of the loops. `maps` and `reductions` write one job, `transposes`
helps where its loads run across the vectors, and `products` writes a contraction with the jobs that follow it.
`stencils` shares loads among a window's neighbouring results, and `winograd` writes 3x3 convolutions in tiles.
`flow_to_memory` lowers the code between dispatches, and `storage` gives memory to its tensors.
"""
