"""Runs a plan. Nothing here imports the compiler, so a process that finds its plans in the cache starts quickly.

`host` writes one Python function for the graph, `parts` loads the compiled code that it calls, `weights` keeps the
packed copies of frozen weights, and `arguments` makes sure that a tensor is what the code was compiled for.
"""
