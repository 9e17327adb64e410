"""Lets several threads compile at once.

In Python 3.11, `ast.parse` raises `SystemError` if another thread enters it during a garbage collection.
"""

import threading
from functools import cache, wraps
from typing import Any

from triton.runtime.jit import JITCallable


@cache
def install() -> None:
    original, lock = JITCallable.parse, threading.RLock()

    @wraps(original)
    def parse(self: Any) -> Any:
        with lock:
            return original(self)

    JITCallable.parse = parse
