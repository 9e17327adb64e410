"""`torch.compile(model, backend="lowtide")`: graphs of ATen ops become tensor programs, with symbolic sizes.

A graph meets the folders in this order:

- `tracing` says how AOTAutograd is to break ops down into simpler ones;
- `partition` walks the graph, and builds a function for each run of ops that the table in `lowerings` takes;
- `running` calls those compiled parts, and has PyTorch run the ops between them.

The `plan` that `partition` makes is cached, so a later process goes straight from the first step to the last.

`export` uses the same table for `lowtide.export`, which leaves nothing to PyTorch.
"""

from lowtide.frontends.pytorch.backend import backend

__all__ = ["backend"]
