"""Leaves few kinds of op on tensors, so that what follows has few cases.

Whatever computes or moves elements becomes a `linalg.generic`:

    %y = tensor.extract_slice %x[2] [%n] [3]     ->     %y = linalg.generic { tensor.extract %x[2 + 3 * i] }

Beside it there remain `tensor.empty`, `linalg.fill`, constants, reshapes, and the ops that change a tensor in
place: `tensor.insert` and `tensor.insert_slice`. `structured` has the rules for linalg's named ops, `movement` for
those that rearrange, `composites` for those that take several generics or a loop, `attention` for one that is not
tiled, and `iree` for `flow` and `check`.
"""

from lowtide.dialects.core import ModuleOp
from lowtide.frontends.tensor.normalize.generalize import attention, composites, iree, movement, structured
from lowtide.rewrite.greedy import apply_greedily
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Rules


def generalize(module: ModuleOp, context: Context) -> None:
    apply_greedily(module, Rules(structured.rules, movement.rules, composites.rules, attention.rules, iree.rules), None)
