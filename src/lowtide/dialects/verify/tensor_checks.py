"""What the ops on whole tensors require beyond their signatures."""

from math import prod

from lowtide.dialects import attention, linalg_named, scf, types
from lowtide.dialects.core import Operation, Type, body, terminator
from lowtide.dialects.linalg import MAX_LOOPS
from lowtide.dialects.spec import SPECS, operand_groups, prop
from lowtide.dialects.types import DYNAMIC, element, shape
from lowtide.dialects.verify.checks import checks, ends, names, require


@checks(*(name for name in SPECS if name.startswith("flow.tensor.")))
def flow_sizes(op: Operation) -> None:
    groups = operand_groups(op)
    for name, values in (("source_dims", groups.get("source")), ("result_dims", op.results)):
        if values and name in groups:
            wanted = shape(values[0].type).count(DYNAMIC)
            require(len(groups[name]) == wanted, f"needs {wanted} dynamic size(s) for {values[0].type}")


@checks(*names("tensor", "collapse_shape expand_shape"))
def reassociation(op: Operation) -> None:
    many, few = map(shape, ends(op))
    if op.name != "tensor.collapse_shape":
        many, few = few, many
    groups = prop(op, "reassociation")
    axes = [axis for group in groups for axis in group]
    require(
        len(groups) == len(few) and (axes == [*range(len(many))] or not few), "needs one run of axes for each group"
    )
    for group, size in zip(groups, few):
        sizes = [many[axis] for axis in group]
        require(size == (DYNAMIC if DYNAMIC in sizes else prod(sizes)), f"has a group {list(group)} of the wrong size")


@checks("tensor.from_elements")
def element_count(op: Operation) -> None:
    require(len(op.operands) == types.count(op.results[0].type), "needs an operand for each element")


@checks("tensor.concat")
def concatenation(op: Operation) -> None:
    axis, result = prop(op, "dim"), shape(op.results[0].type)
    require(op.operands and 0 <= axis < len(result), "needs inputs, and an axis that they have")
    others = (*result[:axis], DYNAMIC, *result[axis + 1 :])
    require(all(types.are_compatible(shape(type), others) for type in op.operand_types), "mixes shapes")


def _yields(op: Operation, end: str, wanted: list[Type]) -> None:
    last = terminator(body(op))
    require(
        last.name == end and list(last.operand_types) == wanted,
        f"needs a region that yields {', '.join(map(str, wanted))}",
    )


def _is_subset(axes: tuple[int, ...], rank: int) -> bool:
    return len(set(axes) & set(range(rank))) == len(axes)


@checks(*linalg_named.STRUCTURED_OPS)
def structured(op: Operation) -> None:
    outputs = [value.type for value in linalg_named.outputs(op)]
    require(
        [*filter(types.is_tensor, outputs)] == list(op.result_types), "needs a result for each output that is a tensor"
    )
    require(outputs and all(map(types.is_shaped, outputs)), "needs outputs that are ranked tensors or memrefs")
    require(list(body(op).arg_types) == [*map(element, op.operand_types)], "needs a block argument for each operand")
    _yields(op, "linalg.yield", [*map(element, outputs)])
    maps = linalg_named.maps(op)
    loops = len(prop(op, "iterator_types")) if op.name == "linalg.generic" else maps[0].num_dims
    require(loops <= MAX_LOOPS, f"has more than {MAX_LOOPS} loops")
    wanted = [(loops, 0, len(shape(type))) for type in op.operand_types]
    fits = [(map.num_dims, map.num_symbols, len(map.results)) for map in maps] == wanted
    require(
        fits,
        "needs a map from its loops to each operand"
        if "indexing_maps" in op.properties
        else "has operands of the wrong rank or number",
    )
    plain = {getattr(result, "position", None) for map in maps for result in map.results}
    require(plain >= set(range(loops)), "has a loop whose length no operand gives")


@checks("linalg.index")
def loop_index(op: Operation) -> None:
    parent = op.parent_op()
    while parent and parent.name not in linalg_named.STRUCTURED_OPS:
        parent = parent.parent_op()
    require(parent and 0 <= prop(op, "dim") < linalg_named.maps(parent)[0].num_dims, "is not inside such a loop")


@checks("linalg.softmax")
def softmax(op: Operation) -> None:
    source, output = op.operand_types
    require(types.is_float(source) and types.can_cast(source, output), "needs floats of one type and shape")
    require(0 <= prop(op, "dimension") < len(shape(source)), "needs a dimension that its input has")
    require(list(op.result_types) == ([output] if types.is_tensor(output) else []), "needs a result like its output")


@checks("linalg.pack", "linalg.unpack")
def packing(op: Operation) -> None:
    plain, packed = op.operand_types[:2]
    if op.name != "linalg.pack":
        plain, packed = packed, plain
    rank, tiled, order = len(shape(plain)), prop(op, "inner_dims_pos"), prop(op, "outer_dims_perm", ())
    require(
        types.is_tensor(plain) and types.is_tensor(packed) and element(plain) == element(packed),
        "needs tensors of one type",
    )
    require(
        _is_subset(tiled, rank) and len(tiled) == len(prop(op, "static_inner_tiles")),
        "needs a tile for each tiled axis",
    )
    require(len(order) in (0, rank) and _is_subset(order, rank), "needs a permutation of the outer axes")
    require(len(shape(packed)) == rank + len(tiled), f"needs a packed tensor of rank {rank + len(tiled)}")
    require(
        all(each.type == element(plain) for each in operand_groups(op).get("padding_value", ())),
        "pads with another type",
    )


@checks("tensor.pad", "tensor.generate")
def generator(op: Operation) -> None:
    type = op.results[0].type
    require(list(body(op).arg_types) == [types.index] * len(shape(type)), "needs a block argument for each axis")
    _yields(op, "tensor.yield", [element(type)])
    if op.name == "tensor.pad":
        parts = shape(op.operands[0].type), prop(op, "static_low"), prop(op, "static_high")
        require(
            {*map(len, parts)} == {len(shape(type))} and element(op.operands[0].type) == element(type),
            "changes the rank or type",
        )
        sizes = [DYNAMIC if DYNAMIC in each else sum(each) for each in zip(*parts)]
        require(types.are_compatible(sizes, shape(type)), "has a result of the wrong shape")


@checks("tensor.reshape", "flow.tensor.reshape", "tensor.bitcast", "flow.tensor.bitcast")
def same_bits(op: Operation) -> None:
    source, result = ends(op)
    require("bitcast" in op.name or element(source) == element(result), "changes the element type")
    if op.name == "tensor.reshape":
        listed = op.operands[1].type
        require(shape(listed) == (len(shape(result)),) and types.is_integer(listed), "needs an integer for each axis")
    if DYNAMIC not in (*shape(source), *shape(result)):
        require(len({types.count(each) * types.bits(each) for each in (source, result)}) == 1, "changes the size")


@checks("tensor.gather", "tensor.scatter")
def coordinates(op: Operation) -> None:
    is_gather = op.name == "tensor.gather"
    whole, parts = ends(op) if is_gather else op.operand_types[1::-1]
    axes, listed = prop(op, "gather_dims" if is_gather else "scatter_dims"), op.operand_types[-1]
    require(types.is_integer(listed) and shape(listed)[-1:] == (len(axes),), "needs an index for each listed axis")
    require(
        _is_subset(axes, len(shape(whole))) and element(whole) == element(parts), "has axes or types that do not fit"
    )
    rank = len(shape(listed)) - 1 + len(shape(whole))
    require(len(shape(parts)) in (rank, rank - len(axes)), "has slices of the wrong rank")


@checks("flow.tensor.dynamic_constant", "check.expect_eq_const", "check.expect_almost_eq_const")
def constant_fits(op: Operation) -> None:
    given, type = prop(op, "value").get_type(), (op.results or op.operands)[0].type
    require(given == type or (types.is_tensor(given) and types.can_cast(given, type)), f"has a value that is no {type}")


@checks("linalg_ext.attention", *names("tm_tensor", "attention scan scatter"))
def torch_operands(op: Operation) -> None:
    inputs, outputs = ([value.type for value in group] for group in operand_groups(op).values())
    require(all(map(types.is_tensor, op.operand_types)) and outputs == list(op.result_types), "needs tensors")
    ranks = [len(shape(type)) for type in op.operand_types]
    if op.name.endswith(".attention"):
        named = attention.inputs(op) | attention.outputs(op)
        counts = ((6, 7), (3,)) if attention.is_backward(op) else ((3, 4), (1,) if "tm_" in op.name else (1, 2))
        require(len(inputs) in counts[0] and len(outputs) in counts[1], "has the wrong operands")
        batches = {rank - len(attention.AXES[name]) for name, rank in zip(named, ranks)}
        require(len(batches) == 1 and ranks[0] > 1, "has the wrong operands")
        return
    require(list(body(op).arg_types) == [element(inputs[0])] * 2, "needs a region that takes two elements")
    _yields(op, "tm_tensor.yield", [element(outputs[0])])
    if op.name == "tm_tensor.scan":
        require(
            ranks == [ranks[0], ranks[0], ranks[0] - 1] and 0 <= prop(op, "dimension") < ranks[0],
            "has the wrong operands",
        )
    else:
        axes = prop(op, "dimension_map")
        fits = len(ranks) == 3 and 0 < ranks[0] <= ranks[2] + 1 and shape(inputs[1])[1:] == (len(axes),)
        require(fits and _is_subset(axes, ranks[2]), "has the wrong operands")


@checks("scf.forall", "scf.parallel")
def nest(op: Operation) -> None:
    (rank,), end = {*map(len, scf.bounds(op))}, terminator(body(op))
    shared = list(op.result_types) if op.name == "scf.forall" else []
    require(list(body(op).arg_types) == [types.index] * rank + shared, "needs a block argument for each loop")
    if op.name == "scf.parallel":
        require(end.name == "scf.reduce" and end.operand_types == op.result_types, "needs to reduce to its results")
        for n, type in enumerate(op.result_types):
            require([*body(end, n).arg_types, *terminator(body(end, n)).operand_types] == [type] * 3, "needs combiners")
    else:
        require(end.name == "scf.forall.in_parallel", "needs to end in scf.forall.in_parallel")
        for insert in (insert for block in end.regions[0].blocks for insert in block.ops):
            is_shared = insert.name == "tensor.parallel_insert_slice" and insert.operands[1] in body(op).args[rank:]
            require(is_shared, "can only insert slices into its shared outputs")
