"""State that threads share while they compile."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from weakref import WeakValueDictionary

from lowtide import garbage, recording
from lowtide.frontends.tensor.formulas import nodes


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


def test_a_pause_in_one_thread_neither_hides_another_nor_outlasts_itself(monkeypatch):
    monkeypatch.setattr(recording, "listener", listener := object())
    with ThreadPoolExecutor(1) as other:
        theirs = recording.paused()
        with recording.paused():
            assert recording.current() is None and other.submit(recording.current).result() is listener
            other.submit(theirs.__enter__).result()
        other.submit(theirs.__exit__, None, None, None).result()
    assert recording.current() is listener


def test_collections_come_back_however_two_compiles_overlap(monkeypatch):
    first = garbage.without_collections()
    first.__enter__()

    def first_ends_meanwhile():
        first.__exit__(None, None, None)
        return False

    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", first_ends_meanwhile)
        with garbage.without_collections():
            pass
    assert gc.isenabled()
