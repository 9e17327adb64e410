"""From a module of `llvm`, `arith`, `vector` and `scf` ops to machine code."""

import time
from functools import cache

import llvmlite.binding as llvm

from lowtide import recording
from lowtide.backend.data import destructor, global_definition
from lowtide.backend.debug_lines import DebugLines, NumberedLines
from lowtide.backend.function import LIKELY, FunctionWriter
from lowtide.backend.instructions import INSTRUCTIONS
from lowtide.backend.llvm_passes import run_once
from lowtide.backend.spelling import can_spell
from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp, body, position, walk
from lowtide.dialects.spec import is_terminator, prop
from lowtide.errors import Error, InternalError, located
from lowtide.float_modes import default_modes
from lowtide.target import Target


def check_supported(module: ModuleOp) -> None:
    """Names the first op or type in a user's program that the back end cannot write."""
    for op in walk(module):
        is_structure = op.name in (*control.FUNCTIONS, *control.STRUCTURED, "llvm.mlir.global") or is_terminator(op)
        if op.name not in INSTRUCTIONS and not is_structure:
            raise Error(located(position(op), f"{op.name} cannot be run"))
        for value in (*op.operands, *op.results):
            if not can_spell(value.type):
                raise Error(located(position(op), f"{op.name} cannot be run on {value.type}"))


MAX_OPTIMISED_LINES = 20_000
"""The time of LLVM's loop passes grows with the square of a function's size, so a longer one gets only local ones."""


@default_modes()
def llvm_ir(module: ModuleOp, target: Target, debug: DebugLines | None = None) -> str:
    declarations: dict[str, str] = {}
    functions = control.functions(module)
    definitions = [FunctionWriter(INSTRUCTIONS, declarations, target, debug).write(function) for function in functions]
    for function in functions:
        declarations.pop(f'@"{prop(function, "sym_name")}"', None)
    width = 32 * target.lanes
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            f'target datalayout = "{_machine(target).target_data}"',
            *(global_definition(op) for op in body(module).ops if op.name == "llvm.mlir.global"),
            *(destructor(op) for op in body(module).ops if op.name == "rt.destructor"),
            *definitions,
            *declarations.values(),
            f'attributes #0 = {{ nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}" }}',
            f'{LIKELY} = !{{!"branch_weights", i32 1048576, i32 1}}',
            *(debug.metadata() if debug else ()),
        ]
    )


@cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    features += "".join(f",-{feature}" for feature in sorted(target.lacks))
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


@default_modes()
def optimise(text: str, target: Target) -> llvm.ModuleRef:
    """Parses LLVM IR and runs a light pipeline on it, since its loops are vectorized and unrolled already."""
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise InternalError(f"Lowtide wrote invalid LLVM IR: {error}") from None
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
    builder = llvm.create_pass_builder(_machine(target), tuning)
    if max(function.count("\n") for function in text.split("\ndefine ")) <= MAX_OPTIMISED_LINES:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        for add in (passes.add_simplify_cfg_pass, passes.add_instruction_combine_pass, passes.add_loop_rotate_pass):
            add()
    run_once(passes, module, builder)
    return module


@default_modes()
def object_code(module: ModuleOp | str, target: Target) -> bytes:
    """Returns the object file for a module or for the text of LLVM IR."""
    start = time.perf_counter()
    code = bytes(_machine(target).emit_object(_optimised(module, target)))
    if not isinstance(module, str):
        record(module, target, time.perf_counter() - start)
    return code


def record(module: ModuleOp, target: Target, seconds: float = 0, code: bytes = b"") -> None:
    if (listener := recording.current()) and listener.wants_assembly:
        debug = NumberedLines()
        listener.emitted(seconds, debug.listing(assembly(llvm_ir(module, target, debug), target)), code)


@default_modes()
def assembly(module: ModuleOp | str, target: Target) -> str:
    return str(_machine(target).emit_assembly(_optimised(module, target)))


def _optimised(module: ModuleOp | str, target: Target) -> llvm.ModuleRef:
    return optimise(module if isinstance(module, str) else llvm_ir(module, target), target)
