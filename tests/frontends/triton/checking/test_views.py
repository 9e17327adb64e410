import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from support import launch, line_of

import lowtide

pytestmark = pytest.mark.usefixtures("on_gpu")


@triton.jit
def fill(Out, first, rows, columns, stride):
    i, j = tl.arange(0, 8)[:, None], tl.arange(0, 16)[None, :]
    tl.store(Out + first + i * stride + j, 1, mask=(i < rows) & (j < columns))


@triton.jit(do_not_specialize=["at"])
def poke(Out, at):
    tl.store(Out + at, 1)


def test_a_store_that_lands_in_the_next_view_is_stopped_before_it_happens():
    qkv = torch.zeros(3, 4, 8)
    launch(fill, 1, qkv[0], 0, 4, 8, 8)
    with pytest.raises(lowtide.Error, match=r"outside the view.*'Out' has shape \(4, 8\).*offset 32") as error:
        launch(fill, 1, qkv[0], 0, 5, 8, 8)
    assert line_of(fill, "tl.store") in str(error.value)
    assert qkv.sum() == qkv[0].sum() == 32


def test_the_gaps_between_rows_are_outside():
    whole = torch.zeros(4, 12)
    launch(fill, 1, whole[:, 2:8], 0, 4, 6, 12)
    for first, columns, stride in ((0, 7, 12), (0, 6, 6), (-1, 6, 12)):
        with pytest.raises(lowtide.Error, match="outside the view"):
            launch(fill, 1, whole[:, 2:8], first, 4, columns, stride)
    assert whole.sum() == 24


def test_a_kernel_may_cover_a_view_with_strides_of_its_own():
    x = torch.zeros(8, 4)
    launch(fill, 1, x.T, 0, 2, 16, 16)
    assert x.all()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.reshape(4, 5, 6)[1:3, ::2, 1:5],
        lambda x: x.reshape(4, 5, 6).transpose(2, 0, 1)[::-2, :, 3],
        lambda x: x[7:8].reshape(()),
        lambda x: np.lib.stride_tricks.as_strided(x[3:], (2, 2, 3), (12, 8, 0)),
        lambda x: x.reshape(10, 12)[:, 3:3],
    ],
)
def test_exactly_the_elements_of_a_view_may_be_stored(view):
    whole = np.arange(120, dtype=np.int32)
    part = view(whole)
    inside, first, allowed = {*part.flat}, (part.ctypes.data - whole.ctypes.data) // 4, set()
    for at in range(120):
        try:
            launch(poke, 1, part, at - first)
            allowed.add(at)
        except lowtide.Error:
            continue
    assert allowed == inside


def test_windows_that_overlap_may_be_stored():
    x = torch.zeros(20)
    launch(fill, 1, x[:10].unfold(0, 4, 2), 0, 1, 10, 0)
    assert x.sum() == 10
