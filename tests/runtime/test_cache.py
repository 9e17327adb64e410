import os
from dataclasses import replace

import numpy as np
import pytest
from support import elementwise, run_script

from lowtide.runtime import cache, host
from lowtide.runtime.abi import Executable

SCRIPT = """
    import sys
    import numpy as np, triton, triton.language as tl, lowtide

    @triton.jit
    def kernel(X):
        tl.store(X + 1, 5)

    kernel[(1,)](lowtide.buffer(x := np.zeros(2, int)))
    try:
        kernel[(1,)](lowtide.buffer(np.zeros(1, int)))
    except lowtide.Error as error:
        print(x, "my scrïpt.py:7:" in str(error), "xdsl" in sys.modules)
"""


def test_a_hit_does_not_import_the_compiler(tmp_path, fresh_caches):
    assert run_script(tmp_path, SCRIPT) == "[0 5] True True\n"
    assert run_script(tmp_path, SCRIPT) == "[0 5] True False\n"


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: b"", lambda data: data.replace(b"old", b"odd")]
)
def test_a_damaged_entry_is_rebuilt(damage, fresh_caches):
    cache.cached("entry", lambda: Executable(b"old"))
    assert cache.cached("entry", lambda: Executable(b"new")).code == b"old"
    (fresh_caches / "entry").write_bytes(damage((fresh_caches / "entry").read_bytes()))
    assert cache.cached("entry", lambda: Executable(b"new")).code == b"new"


def test_kernels_run_without_a_usable_cache_folder(fresh_caches):
    fresh_caches.write_text("a file is in the way")
    assert elementwise("x + 1", int, np.arange(2)).tolist() == [1, 2]


def test_the_entries_that_were_used_longest_ago_are_dropped(fresh_caches, monkeypatch):
    monkeypatch.setenv("LOWTIDE_CACHE_MB", "1")
    names = [cache.key(host.target(), n) for n in range(5)]
    fresh_caches.mkdir()
    foreign = [fresh_caches / name for name in ("notes.txt", "0" * 64)]
    for file in foreign:
        file.write_text("the user's own")
        os.utime(file, (0, 0))
    for age, name in enumerate(names[:3], 1):
        cache.cached(name, lambda: bytes(250_000))
        os.utime(fresh_caches / name, (age, age))
    cache.cached(names[0], pytest.fail)
    cache.cached(names[3], lambda: bytes(250_000))
    assert {*fresh_caches.iterdir()} == {*foreign, *(fresh_caches / names[n] for n in (0, 2, 3))}
    assert len(cache.cached(names[4], lambda: bytes(2_000_000))) == 2_000_000
    assert {*fresh_caches.iterdir()} == {*foreign, *(fresh_caches / names[n] for n in (0, 2, 3))}


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LOWTIDE_CACHE_DIR", "~/cache")
    cache.cached("entry", bytes)
    assert [*tmp_path.rglob("entry")] == [tmp_path / "home/cache/entry"]


def test_the_key_covers_every_field_of_the_target_and_the_libraries(monkeypatch):
    target = host.target()
    changed = [replace(target, **{name: type(value)(["x"])}) for name, value in vars(target).items()]
    assert len({cache.key(each) for each in (target, *changed)}) == 1 + len(changed)
    version = cache.metadata.version
    monkeypatch.setattr(cache.metadata, "version", lambda name: "0" if name == "xdsl" else version(name))
    assert cache.compiler_version.__wrapped__() != cache.compiler_version()
