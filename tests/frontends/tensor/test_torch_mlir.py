"""What torch-mlir exports is valid input."""

import pytest
import torch
from test_models import Block
from torch import nn
from torch.nn import functional
from torch_mlir import fx
from torch_tools import assert_close

import lowtide


@torch.no_grad()
def test_a_transformer_block_as_torch_mlir_exports_it():
    model, x = Block(), torch.randn(2, 19, 512)
    text = str(fx.export_and_import(model, x, output_type="linalg-on-tensors"))
    assert_close(lowtide.compile(text).main(x), model(x))


@pytest.mark.parametrize("options", [{"is_causal": True}, {"attn_mask": torch.ones(2, 3, 9, 9).tril(-1) > 0}])
def test_attention_as_one_op(options):
    class Attention(nn.Module):
        def forward(self, q, k, v):
            return functional.scaled_dot_product_attention(q, k, v, **options)

    arguments = torch.randn(3, 2, 3, 9, 16).unbind()
    text = str(fx.export_and_import(Attention(), *arguments, output_type="linalg-on-tensors", decomposition_table={}))
    assert "tm_tensor.attention" in text
    assert_close(lowtide.compile(text).main(*arguments), Attention()(*arguments))
