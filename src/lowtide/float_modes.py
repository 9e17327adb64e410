"""Keeps the process's floating-point modes out of the compiler.

`torch.set_flush_denormal` and `fesetround` change the arithmetic of Python, Triton and LLVM too. A constant that is
parsed, folded or printed under them would carry them into the code, and through the cache into other processes.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_libm = ctypes.PyDLL(None)
_FE_DFL_ENV = ctypes.c_void_p(-1)
_Environment = ctypes.c_uint64 * 8
"""Room for an `fenv_t`, which has 32 bytes on x86-64 and 8 on AArch64."""


@contextmanager
def default_modes() -> Iterator[None]:
    """Makes this thread round to nearest and keep subnormals for a while. It is a decorator too."""
    _libm.fegetenv(saved := _Environment())
    try:
        _libm.fesetenv(_FE_DFL_ENV)
        yield
    finally:
        _libm.fesetenv(saved)
