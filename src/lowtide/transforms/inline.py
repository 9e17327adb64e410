"""Inlines every call. Triton has no recursion, and analyses then never meet a function's edge."""

from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp, Operation, body, called_from, erase, position, replace, walk
from lowtide.dialects.spec import prop
from lowtide.errors import Error, located
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context

CALLS = ("tt.call", "func.call", "util.call", "flow.dispatch")


def inline(module: ModuleOp, context: Context) -> None:
    by_name = {prop(function, "sym_name"): function for function in control.functions(module)}

    def inline_calls(function: Operation, callers: tuple[Operation, ...]) -> None:
        for call in walk(function, *CALLS):
            callee = by_name.get(prop(call, "callee"))
            if callee is None or callee in callers:
                problem = "is recursive" if callee else "has no body"
                raise Error(located(position(call), f"the function {prop(call, 'callee')} {problem}"))
            inline_calls(callee, (*callers, callee))
            b = Builder.at(call)
            replace(call, b.inline(body(callee), call.operands[: len(body(callee).args)]))
            for op in (inner for outer in b.created for inner in (outer, *walk(outer))):
                op.location = called_from(op.location, call.location)

    for function in by_name.values():
        inline_calls(function, (function,))
    for function in by_name.values():
        if prop(function, "sym_visibility") == "private":
            erase(function)
