"""What a graph is traced into. `decompositions` lists the ops that are broken down into others before any lowering,
`composites` and `attention` have Lowtide's own ways to do so, and `calls` mends what PyTorch would trace wrongly.
`saved` picks the layout of what a forward graph keeps for its backward graph.
"""
