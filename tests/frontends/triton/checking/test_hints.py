import numpy as np
import pytest
from support import jit_source, launch, line_of

import lowtide
from lowtide import gpu_model

pytestmark = pytest.mark.usefixtures("on_gpu")


@pytest.mark.parametrize(
    ("hint", "true", "false"),
    [
        ("tl.assume(n > 2)", 3, 2),
        ("tl.multiple_of(n, 6)", 12, 8),
        ("tl.multiple_of(Out + n, 16)", 4, 2),
        ("tl.multiple_of(i, 8)", 24, 4),
        ("tl.multiple_of(spread, 4)", 12, 6),
        ("tl.multiple_of(pointers, 16)", 4, 2),
        ("tl.multiple_of(tile, [4, 4])", 8, 2),
        ("tl.max_contiguous(paired, 4)", 3, 2),
        ("tl.max_contiguous(tile, [1, 16]) + tl.max_contiguous(tile + 1, [2, 1])", 1, 2),
        ("tl.max_constancy(grouped, 4)", 8, 2),
        ("tl.max_contiguous(tl.multiple_of(wrapped, 16), 16)", 16, 2),
        ("tl.max_contiguous(tl.multiple_of(clamped, 16), 16)", 16, 2),
    ],
)
def test_a_false_hint_is_an_error_at_its_line(hint, true, false):
    kernel = jit_source(f"""
        def kernel(Out, n):
            j = tl.arange(0, 16)
            i, spread, paired, grouped = n + j, n * j, j + j // (n + 1) * 9, j // n
            pointers, wrapped, clamped = Out + i, i % 21, tl.where(i < 11 + n // 2, i, 0)
            tile = j[:, None] * n + j[None, :]
            {f"tile = {hint}" if "tile" in hint else hint}
            tl.store(pointers, spread + paired + grouped + wrapped + clamped + tl.sum(tile, 0))
    """)
    out = np.zeros(64, np.int32)
    launch(kernel, 1, out, true)
    with pytest.raises(lowtide.Error, match="is false") as error:
        launch(kernel, 1, out, false)
    assert line_of(kernel, hint) in str(error.value)
    with gpu_model.standing_in_for(None):
        launch(kernel, 1, out, false)
