"""Lowtide: a compiler that runs unmodified Triton kernels on the CPU.

Every `import triton` imports this module, so it must stay light.
"""

from lowtide.buffers import Buffer, buffer
from lowtide.errors import Error

__all__ = ["Buffer", "Error", "buffer"]
