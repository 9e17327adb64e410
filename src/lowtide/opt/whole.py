"""The flags that compile a module as the other interfaces do, for this CPU. Reproducers use them."""

from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp, position
from lowtide.errors import Error, located
from lowtide.frontends.memref.compile import compile_program
from lowtide.frontends.tensor import pipeline
from lowtide.frontends.tensor.compile import compile_function
from lowtide.frontends.triton.compile import compile_kernel
from lowtide.rewrite.passes import Context, run_passes
from lowtide.runtime import host

_UNTIL_DISPATCHES = pipeline.TENSORS_TO_FLOW[
    : [each.name for each in pipeline.TENSORS_TO_FLOW].index("outline-dispatches")
]


def kernel(module: ModuleOp, context: Context, checks: bool, contract: bool, **assumed: bool) -> None:
    assumptions = frozenset(name for name, is_on in assumed.items() if is_on)
    for name in control.public_functions(module):
        own = control.with_one_entry(module, name)
        compile_kernel(own, Context(host.target(), checks, contract, assumptions))


def tensors(module: ModuleOp, context: Context) -> None:
    for name in control.public_functions(module):
        compile_function(module, name, host.target())


def functions(module: ModuleOp, context: Context) -> None:
    compile_program(control.without_nested_modules(module), host.target())


def nests(module: ModuleOp, context: Context) -> None:
    from lowtide.frontends.c.importer.conventions import Conventions
    from lowtide.frontends.c.model.model import Unsupported
    from lowtide.frontends.c.nests import OptimisedNest  # Only this needs the extra `c`.

    for name, function in control.public_functions(module).items():
        try:
            nest = OptimisedNest(name, function, Conventions(host.target()))
        except Unsupported as reason:
            raise Error(located(position(function), f"the nest cannot be compiled because {reason}")) from None
        if nest.gains:
            nest.code()


def form_dispatches(module: ModuleOp, context: Context) -> None:
    passes = [each for each in _UNTIL_DISPATCHES if each.name != "constants-to-arguments"]
    run_passes(passes, module, Context(host.target()))
