"""`torch.compile(model, backend="lowtide")`: each graph goes through torch-mlir and becomes a tensor program."""

from lowtide.frontends.pytorch.backend import backend

__all__ = ["backend"]
