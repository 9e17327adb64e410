import numpy as np
import pytest
from support import elementwise, run_script

from lowtide.runtime import cache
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
