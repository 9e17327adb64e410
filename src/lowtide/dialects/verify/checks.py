"""What each op requires beyond its signature. Only the verifier imports this."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import prod

from lowtide.dialects import arith, control, llvm, llvm_types, ptr, tt, types
from lowtide.dialects.core import Operation, Type, body, terminator
from lowtide.dialects.llvm_module import COUNTERPARTS
from lowtide.dialects.spec import SPECS, operand_groups, prop
from lowtide.dialects.syntax import bindings_of
from lowtide.dialects.types import DYNAMIC, bits, element, shape

Check = Callable[[Operation], None]
CHECKS: dict[str, list[Check]] = defaultdict(list)


class Invalid(Exception):
    """Says what is wrong with an op, in words that follow its name."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)


def names(dialect: str, listed: str | Sequence[str]) -> list[str]:
    found = [f"{dialect}.{name}" for name in (listed.split() if isinstance(listed, str) else listed)]
    return found + [COUNTERPARTS[name] for name in found if name in COUNTERPARTS]


def checks(*ops: str) -> Callable[[Check], Check]:
    def add(check: Check) -> Check:
        for name in ops:
            CHECKS[name].append(check)
        return check

    return add


_KINDS: dict[str, Callable[[Type], bool]] = {
    "an integer": types.is_integer,
    "a float": types.is_float,
    "i1": types.is_bool,
    "a tensor": types.is_tensor,
    "a vector": types.is_vector,
    "a memref": types.is_memref,
    "a ranked memref": lambda type: isinstance(type, types.MemRefType),
    "a pointer": lambda type: ptr.is_pointer(type) or llvm_types.is_pointer(type),
    "an integer or a pointer": lambda type: types.is_integer(type) or llvm_types.is_pointer(type),
    "a Triton pointer": tt.is_pointer,
    "a block pointer": tt.is_block_pointer,
}


def _constrain(ops: Sequence[str], **kinds: str) -> None:
    """Adds a check that some type variables of the ops' signatures stand for the given kinds of type."""

    @checks(*ops)
    def check(op: Operation) -> None:
        bindings = bindings_of(op)
        for variable, kind in kinds.items():
            for type in bindings.get(variable, ()):
                if not _KINDS[kind](type):
                    raise Invalid(f"expects {kind}, not {type}")


_INTEGER_MATH = ("absi", "ctlz", "ctpop", "cttz", "ipowi")
_FLOAT_MATH = [name[5:] for name in SPECS if name.startswith("math.") and name[5:] not in _INTEGER_MATH]
_ACCESSES = "load store masked_load masked_store gather scatter"
_constrain(names("arith", (*arith.WRAPPING, *arith.INTEGER)) + names("math", _INTEGER_MATH), T="an integer")
_constrain(["arith.cmpi"], T="an integer")
_constrain(["llvm.icmp"], T="an integer or a pointer")
_constrain(names("arith", (*arith.FLOAT, "negf", "cmpf")) + names("math", _FLOAT_MATH), T="a float")
_constrain(names("arith", "extsi extui trunci index_cast index_castui"), T="an integer", U="an integer")
_constrain(names("arith", "extf truncf"), T="a float", U="a float")
_constrain(names("arith", "sitofp uitofp"), T="an integer", U="a float")
_constrain(names("arith", "fptosi fptoui"), T="a float", U="an integer")
_constrain(
    names("arith", "floordivsi ceildivsi ceildivui mulsi_extended mului_extended addui_extended"), T="an integer"
)
_constrain(names("math", "fpowi"), I="an integer")
_constrain(names("arith", "select"), C="i1")
_constrain(
    names("ptr", f"{_ACCESSES} to_ptr from_ptr") + names("llvm", "load store getelementptr alloca"), P="a pointer"
)
_constrain(names("ptr", "ptr_add ptr_diff type_offset"), P="a pointer", T="an integer")
_constrain(names("ptr", "to_ptr from_ptr get_metadata") + names("memref", "load store"), M="a ranked memref")
_constrain(names("affine", "load store") + names("vector", "load store"), M="a ranked memref", V="a vector")
_constrain(names("polygeist", "memref2pointer pointer2memref"), P="a pointer", M="a ranked memref")
_constrain(names("memref", "alloc alloca reinterpret_cast subview get_global"), T="a ranked memref", S="a memref")
_constrain(names("memref", "cast copy dim dealloc extract_strided_metadata"), S="a memref", T="a memref", M="a memref")
_constrain(names("vector", "broadcast bitcast extract insert reduction fma step"), V="a vector")
_constrain(names("tt", "load store addptr"), P="a Triton pointer")
_constrain(names("tt", "addptr make_range get_program_id get_num_programs"), T="an integer")
_constrain(names("tt", "make_tensor_ptr advance"), P="a block pointer")
_constrain(names("tt", "broadcast expand_dims trans reshape"), T="a tensor", U="a tensor")
_constrain(names("tts", "make_tptr make_gather_scatter_tptr"), P="a Triton pointer", T="a Triton pointer")
_constrain(
    [name for name in SPECS if name.startswith(("tensor.", "flow.tensor.")) and name != "tensor.yield"],
    S="a tensor",
    T="a tensor",
)


def ends(op: Operation) -> tuple[Type, Type]:
    return op.operands[0].type, op.results[0].type


@checks("arith.constant")
def constant(op: Operation) -> None:
    require(prop(op, "value").get_type() == op.results[0].type, "does not have the type of its value")


@checks(*names("arith", "extsi extui extf trunci truncf bitcast index_cast index_castui sitofp uitofp fptosi fptoui"))
def cast(op: Operation) -> None:
    source, result = ends(op)
    is_compatible = types.is_shaped(source) == types.is_shaped(result)
    if "index_cast" in op.name:
        is_compatible &= types.is_index(source) != types.is_index(result)
    elif "ext" in op.name or "trunc" in op.name:
        is_compatible &= bits(source) < bits(result) if "ext" in op.name else bits(source) > bits(result)
    elif op.name == "arith.bitcast":
        is_compatible &= bits(source) == bits(result)
    require(is_compatible, f"operand type '{source}' and result type '{result}' are cast incompatible")


@checks(*names("memref", "load store"), *names("vector", "load store"), *names("tensor", "extract insert"))
def subscripts(op: Operation) -> None:
    groups = operand_groups(op)
    (whole,) = groups.get("memref") or groups.get("source") or groups["dest"]
    rank = len(shape(whole.type))
    require(len(groups["indices"]) == rank, f"needs {rank} indices, not {len(groups['indices'])}")


@checks(*names("affine", "apply load store"))
def affine_operands(op: Operation) -> None:
    groups, map = operand_groups(op), prop(op, "map")
    require(len(groups["indices"]) == map.num_dims + map.num_symbols, "needs an operand for each input of its map")
    wanted = len(shape(groups["memref"][0].type)) if "memref" in groups else 1
    require(len(map.results) == wanted, f"needs a map with {wanted} result(s)")


@checks("affine.for")
def affine_loop(op: Operation) -> None:
    require(prop(op, "step") > 0, "needs a positive step")


@checks(*names("memref", "alloc alloca"), *names("tensor", "empty splat generate"))
def dynamic_sizes(op: Operation) -> None:
    wanted = shape(op.results[0].type).count(DYNAMIC)
    require(len(operand_groups(op)["sizes"]) == wanted, f"needs {wanted} dynamic size(s)")


@checks("memref.cast", "tensor.cast")
def shape_cast(op: Operation) -> None:
    source, result = ends(op)
    require(types.can_cast(source, result), f"operand type '{source}' and result type '{result}' are cast incompatible")


@checks(
    *names("memref", "reinterpret_cast subview"), *names("tensor", "extract_slice insert_slice parallel_insert_slice")
)
def slice(op: Operation) -> None:
    whole, part = op.operand_types[1::-1] if "insert" in op.name else ends(op)
    offsets, sizes, strides = (prop(op, f"static_{name}") for name in ("offsets", "sizes", "strides"))
    require(element(whole) == element(part), "changes the element type")
    if op.name == "memref.reinterpret_cast":
        require(len(offsets) == 1 and len(sizes) == len(strides), "needs one offset, and a stride for each size")
        stated = [*offsets, *sizes, *strides]
        require(
            types.are_compatible(stated, [types.offset(part), *shape(part), *types.strides(part)]),
            "does not match its result type",
        )
        return
    require(len(offsets) == len(sizes) == len(strides) == len(shape(whole)), f"needs lists of {len(shape(whole))}")
    require([n for n in sizes if n != 1] == [n for n in shape(part) if n != 1], f"has sizes that do not give {part}")
    for *entries, extent in zip(offsets, sizes, strides, shape(whole)):
        if DYNAMIC not in (*entries, extent) and entries[1]:
            require(0 <= entries[0] + (entries[1] - 1) * entries[2] < extent, "runs out of bounds")


@checks(*names("ptr", "to_ptr from_ptr"))
def same_space(op: Operation) -> None:
    bindings = bindings_of(op)
    spaces = getattr(bindings["M"][0], "memory_space", 0), getattr(bindings["P"][0], "space", None)
    require(spaces[0] == spaces[1] or spaces[1] is None, "expects the memref and the pointer in one memory space")


@checks(*names("ptr", _ACCESSES), *names("llvm", "load store"))
def alignment(op: Operation) -> None:
    bytes = prop(op, "alignment")
    require(bytes is None or (bytes > 0 and bytes & bytes - 1 == 0), "alignment must be a power of 2")


@checks("llvm.getelementptr")
def element_pointer(op: Operation) -> None:
    dynamic = prop(op, "rawConstantIndices").count(llvm.DYNAMIC_INDEX)
    require(dynamic == len(op.operands) - 1 and prop(op, "elem_type"), "needs an operand for each dynamic index")
    require(all(map(types.is_integer, op.operand_types[1:])), "needs integer indices")


@checks(*(f"{name.partition('.')[0]}.return" for name in control.FUNCTIONS))
def returned(op: Operation) -> None:
    function = op.parent_op()
    require(function and function.name == op.name.replace("return", "func"), "must end a function of its dialect")
    assert function is not None
    require(tuple(op.operand_types) == tuple(control.signature(function)[1]), "does not match its function's results")


@checks(*control.FUNCTIONS)
def entry_block(op: Operation) -> None:
    inputs = control.signature(op)[0]
    require(prop(op, "sym_name") is not None and len(op.regions) == 1, "needs a name and one region")
    require(len(prop(op, "arg_attrs", inputs)) == len(inputs), "needs a dictionary for each argument")
    if op.regions[0].first_block:
        require(tuple(body(op).arg_types) == tuple(inputs), "has arguments that differ from its type")


@checks(*control.STRUCTURED)
def carried_types(op: Operation) -> None:
    require(op.name != "scf.if" or not op.results or op.regions[1].first_block, "needs an else region")
    for channel in control.channels(op):
        require(len({value.type for value in (*channel.sources, *channel.outputs)}) == 1, "changes a carried type")


@checks("cf.br", "cf.cond_br", "llvm.br", "llvm.cond_br")
def branch(op: Operation) -> None:
    for block, values in control.successors(op):
        require([value.type for value in values] == list(block.arg_types), "does not match its successor's arguments")
        require(block.prev_block is not None, "jumps to an entry block")


@checks("tt.make_range")
def make_range(op: Operation) -> None:
    require(shape(op.results[0].type) == (prop(op, "end") - prop(op, "start"),), "needs end - start elements")


@checks("tt.splat", *tt.REARRANGEMENTS)
def rearrangement(op: Operation) -> None:
    require(element(op.operands[0].type) == element(op.results[0].type), "changes the element type")
    source, result = map(shape, ends(op))
    if op.name == "tt.broadcast":
        fits = len(source) == len(result) and all(a in (1, b) for a, b in zip(source, result))
    elif op.name == "tt.trans":
        order = prop(op, "order")
        fits = sorted(order) == [*range(len(source))] and tuple(source[axis] for axis in order) == result
    else:
        fits = not source and bool(result) if op.name == "tt.splat" else prod(source) == prod(result)
    require(fits, f"cannot make {op.results[0].type} from {op.operands[0].type}")


@checks("tt.reduce", "tt.scan")
def combination(op: Operation) -> None:
    sizes, axis, scalars = shape(op.operands[0].type), prop(op, "axis"), [*map(element, op.operand_types)]
    require(0 <= axis < len(sizes), "has an axis that its operands lack")
    wanted = sizes if op.name == "tt.scan" else (*sizes[:axis], *sizes[axis + 1 :])
    require([shape(type) for type in op.result_types] == [wanted] * len(scalars), "has results of the wrong shape")
    is_combiner = list(body(op).arg_types) == scalars * 2 and list(terminator(body(op)).operand_types) == scalars
    require(is_combiner, "needs a region that combines two elements of each operand into one")


@checks("tt.dot")
def dot(op: Operation) -> None:
    (*first, m, k), (*second, depth, n), result = map(shape, op.operand_types)
    require(first == second and k == depth and result == (*first, m, n), "has shapes that do not multiply")


@checks("tt.make_tensor_ptr", "tt.advance")
def block_pointer(op: Operation) -> None:
    rank, (_, *lists) = len(shape(tt.pointee(op.results[0].type))), operand_groups(op).values()
    require(all(len(values) == rank for values in lists), f"needs lists of {rank}")


@checks("tts.make_tptr", "tts.make_gather_scatter_tptr")
def structured_pointer(op: Operation) -> None:
    sizes, type = prop(op, "sizes"), op.results[0].type
    require(sizes == shape(tt.pointee(type) if tt.is_block_pointer(type) else type), "has sizes unlike its result's")
    lists = [prop(op, name) for name in op.properties if name.startswith("static_")]
    require(all(len(entries) == len(sizes) for entries in lists), f"needs lists of {len(sizes)}")
    if (axis := prop(op, "gather_scatter_dim")) is not None:
        require(
            0 <= axis < len(sizes) and shape(op.operands[1].type) == (sizes[axis],), "needs an offset for each index"
        )


@checks("tts.load", "tts.store")
def structured_access(op: Operation) -> None:
    rank = len(shape((op.results or op.operands[1:])[0].type))
    require(len(prop(op, "static_mask_dims")) in (0, rank), f"needs {rank} mask sizes, or none")
