"""Checks the kernels of Triton's tutorials 01 to 06 against PyTorch, given a checkout's `python/tutorials`."""

import ast
import os
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import click
import compare
import torch
import torch.nn.functional as F


def load(folder: Path, number: int) -> dict[str, Any]:
    """Returns what a tutorial defines. Its top-level calls, which print, benchmark and test, are left out."""
    files = sorted(folder.glob(f"{number:02}-*.py"))
    if not files:
        raise click.ClickException(f"{folder} has no tutorial {number:02}")
    tree, names = ast.parse(files[0].read_bytes()), {"__name__": f"tutorial_{number}"}
    tree.body = [statement for statement in tree.body if not isinstance(statement, ast.Expr)]
    with redirect_stdout(StringIO()):
        exec(compile(tree, files[0], "exec"), names)
    return names


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
def main(folder: Path) -> None:
    os.environ["PYTEST_VERSION"] = "1"  # Tutorial 06 then keeps one of its many configs.
    add, softmax, matmul, dropout, norm, attention = (load(folder, number) for number in range(1, 7))
    keep, row = (torch.arange(3000) % 3 > 0).int(), (300,)
    forward: dict[str, compare.Case] = {
        "01 add": (add["add"], torch.add, [(3000,)] * 2),
        "02 softmax": (softmax["softmax"], lambda x: x.softmax(-1), [(50, 300)]),
        "03 matmul": (matmul["matmul"], torch.matmul, [(100, 70), (70, 90)]),
        "04 dropout": (lambda x: dropout["dropout"](x, keep, 0.25), lambda x: x * keep / 0.75, [(3000,)]),
    }
    backward: dict[str, compare.Case] = {
        "05 layer norm": (
            lambda x, w, b: norm["layer_norm"](x, row, w, b, 1e-5),
            lambda x, w, b: F.layer_norm(x, row, w, b),
            [(50, 300), row, row],
        ),
        "06 attention": (
            lambda q, k, v: attention["attention"](q, k, v, True, 0.125, False),
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
            [(1, 2, 256, 64)] * 3,
        ),
    }
    failures = compare.report(forward, [torch.float16], False) + compare.report(backward, [torch.float16], True)
    raise SystemExit(1 if failures else 0)


if __name__ == "__main__":
    main()
