"""State that threads share while they compile."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from weakref import WeakValueDictionary

from lowtide.formulas import nodes


def test_threads_that_make_the_same_formula_get_one_object(monkeypatch):
    both_missed = threading.Barrier(2)

    class Slow(WeakValueDictionary):
        def setdefault(self, key, default):
            """Lets the other thread in between the test and the store, as the real one may."""
            if key not in self:
                with suppress(threading.BrokenBarrierError):
                    both_missed.wait(0.2)
                self[key] = default
                return default
            return self[key]

    monkeypatch.setattr(nodes, "_known", Slow())
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(nodes.index, [12345, 12345])
    assert first is second
