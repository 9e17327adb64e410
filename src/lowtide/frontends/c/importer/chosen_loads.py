"""Turns a load from one of two addresses into one of two loads, each of which the model can read.

    load (select %c, %a, %b)      ->      scf.if %c { load %a } else { load %b }

C++'s `std::min`, `std::max` and `std::clamp` need this, since they return references.
"""

from lowtide.dialects.core import ModuleOp, Operation, Value, producer, walk
from lowtide.dialects.spec import operand, variadic
from lowtide.passes.pointer_folds import TO_MEMREF
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each

rules = Rules[None]()


def split_chosen_loads(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "memref.load"), rules, None)


@rules.on("memref.load")
def load_either(b: Builder, op: Operation, _: None) -> Outcome:
    array = producer(operand(op, "memref"), TO_MEMREF)
    if array is None or not producer(array.operands[0], "arith.select"):
        return Declined("its address is not a choice")

    def load(pointer: Value) -> list[Value]:
        if (choice := producer(pointer, "arith.select")) is None:
            return [b.load(b.value(TO_MEMREF, [pointer], array.results[0].type), variadic(op, "indices"))]
        condition, yes, no = choice.operands
        return list(b.branch(condition, lambda: load(yes), lambda: load(no)))

    return load(array.operands[0])
