"""Makes a function that has assertions and no results return a status: 0, or n if its nth assertion failed."""

from lowtide.dialects import control, llvm, types
from lowtide.dialects.core import ModuleOp, Operation, erase, walk
from lowtide.dialects.spec import operand, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context


def reported_assertions(module: ModuleOp, function: Operation) -> list[Operation]:
    """Returns a function's assertions, or none if it has results or callers, which leave no place for a status."""
    assertions = walk(function, "cf.assert")
    if not assertions or function.name != "func.func" or control.signature(function)[1]:
        return []
    is_called = any(prop(call, "callee") == prop(function, "sym_name") for call in walk(module, "func.call"))
    return [] if is_called else assertions


def return_statuses(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        if not (assertions := reported_assertions(module, function)):
            continue
        for status, op in enumerate(assertions, 1):
            b = Builder.at(op)
            b.op("rt.exit_unless", [operand(op, "condition"), b.zero(llvm.POINTER), []], status=status)
            erase(op)
        for end in walk(function, "func.return"):
            end.operands = [Builder.at(end).constant(0, types.i64)]
        control.update_function_type(function)
