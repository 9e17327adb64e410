"""Traces an exported program into a graph with no side effects, in the ATen ops that the lowerings take.

`ExportedProgram.run_decompositions` would do, but it fails on a buffer that the model reaches through a plain object,
as transformers does its caches. So the program's flat graph goes straight to AOTAutograd, as Dynamo's graphs do.
"""

import copy
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from lowtide.errors import Error, located
from lowtide.frontends.pytorch.export.names import Leaf, input_leaves, output_names
from lowtide.frontends.pytorch.layouts import python, size_of, symbols_in, why_not_plain
from lowtide.frontends.pytorch.nodes import position_of, value_of
from lowtide.frontends.pytorch.private import (
    FakeTensorMode,
    aot_export_module,
    guards_of,
    ignore_backend_decompositions,
    is_traceable_wrapper_subclass,
)
from lowtide.frontends.pytorch.tracing import interpolation
from lowtide.frontends.pytorch.tracing.calls import check_classes, is_traced_exactly
from lowtide.frontends.pytorch.tracing.decompositions import decompositions
from lowtide.frontends.pytorch.tracing.heads import attend

aten = torch.ops.aten
_OWNED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


@dataclass(frozen=True)
class Owned:
    """A parameter, buffer or constant of the model."""

    name: str
    tensor: Any

    @property
    def key(self) -> Hashable:
        """This is equal for the same elements in memory, under whatever name and in whichever program."""
        x = self.tensor
        return x.data_ptr(), x.dtype, x.shape, x.stride()


@dataclass(frozen=True)
class Traced:
    module: GraphModule
    original: GraphModule
    """The same function before its ops were broken down."""
    owned: Mapping[Node, Owned]
    inputs: Mapping[Node, Leaf]
    updates: Mapping[Node, Node]
    """The new value of each of the model's tensors that the function changes."""
    outputs: Mapping[str, Any]
    ranges: Mapping[Any, Any]
    guards: Sequence[str]
    """What else tracing took for granted about the sizes, as Python expressions."""


def cannot_compile(node: Node, reason: object) -> Error:
    return Error(located(position_of(node), f"{node.target} cannot be exported, because {reason}"))


def trace(program: ExportedProgram) -> Traced:
    flat = _Flat(program)
    mode = next((x.fake_mode for x in map(value_of, program.graph.nodes) if hasattr(x, "fake_mode")), None)
    mode = mode or FakeTensorMode(shape_env=ShapeEnv())
    _assume_two_or_more(mode.shape_env, flat.examples)
    known, dynamic = len(mode.shape_env.guards), _dynamic_axes(flat)
    with mode, torch.no_grad(), ignore_backend_decompositions():
        # New tensors, since tracing would take the value of a small constant for granted even if it is updated.
        fakes = [*map(_like, flat.examples)]
        try:
            module, signature = aot_export_module(
                flat.module, fakes, trace_joint=False, decompositions=decompositions()
            )
        except Exception as error:
            raise Error(f"PyTorch cannot trace the exported program: {error}") from error
    placeholders = module.graph.find_nodes(op="placeholder")
    roles = dict(zip(placeholders, flat.roles, strict=True))
    by_name = {node.name: node for node in placeholders}
    results, changed = module.graph.output_node().args[0], signature.user_inputs_to_mutate
    updates = {by_name[name]: result for name, result in zip(changed.values(), results)}
    if argument := next((roles[node] for node in updates if isinstance(roles[node], Leaf)), None):
        raise Error(f"the model changes its argument {argument.name}; return the new value, or keep it in a buffer")
    owned = {node: role for node, role in roles.items() if isinstance(role, Owned)}
    for node in module.graph.find_nodes(op="get_attr"):
        if isinstance(constant := getattr(module, node.target), torch.Tensor):
            owned[node] = Owned(node.target, constant)
    assumed = [*flat.assertions, *(guard.expr for guard in mode.shape_env.guards[known:])]
    guards = [*guards_of(program), *(python(mode.shape_env.replace(each)) for each in assumed)]
    for name in sorted(dynamic - _dynamic_axes(flat)):
        warnings.warn(f"{name} is fixed at the example's size, since an op cannot be traced otherwise", stacklevel=2)
    return Traced(
        module,
        flat.module,
        owned,
        {node: role for node, role in roles.items() if isinstance(role, Leaf)},
        updates,
        dict(zip(flat.output_names, results[len(changed) :], strict=True)),
        program.range_constraints,
        [*dict.fromkeys(guards)],
    )


def _assume_two_or_more(environment: Any, examples: Sequence[Any]) -> None:
    """A saved program has lost this assumption, without which every broadcast and view adds a guard against 1."""
    for symbol in symbols_in([size_of(size) for x in examples for size in getattr(x, "shape", ())]):
        known = environment.var_to_range[symbol]
        if known.lower < 2 <= environment.backed_var_to_val.get(symbol, 2) and known.upper > 2:
            environment.constrain_symbol_range(symbol, 2, known.upper)


def _dynamic_axes(flat: "_Flat") -> set[str]:
    shapes = ((role.name, getattr(x, "shape", ())) for role, x in zip(flat.roles, flat.examples))
    return {f"{name}.shape[{n}]" for name, shape in shapes for n, x in enumerate(shape) if symbols_in([size_of(x)])}


def _like(x: Any) -> Any:
    return torch.empty_like(x, requires_grad=False) if isinstance(x, torch.Tensor) else x


def _piece_of(example: Any, name: str, piece: Any) -> Any:
    """Returns the example for a piece of a subclass. In a saved program, the whole's example is a plain tensor."""
    if is_traceable_wrapper_subclass(example):
        return getattr(example, name)
    return example.new_empty_strided(piece.shape, piece.stride(), dtype=piece.dtype)


class _Flat:
    """Copies a program's graph with one argument for each distinct tensor, and with every update made in place."""

    def __init__(self, program: ExportedProgram) -> None:
        self._program, self._graph, self._copies = program, Graph(), dict[Node, Any]()
        self.roles: list[Owned | Leaf] = []
        self.examples: list[Any] = []
        self.assertions: list[Any] = []
        self._seen: dict[Hashable, Node] = {}
        self._targets: dict[str, Node] = {}
        """The argument for each name by which the program's signature may say that it is updated."""
        self._add_arguments()
        for node in program.graph.nodes:
            if node.target is aten._assert_scalar.default:
                condition = value_of(node.args[0]) if isinstance(node.args[0], Node) else node.args[0]
                self.assertions.append(condition.node.expr if hasattr(condition, "node") else sympy.sympify(condition))
            elif node.op not in ("placeholder", "output"):
                self._copies[node] = self._graph.node_copy(node, self._copies.__getitem__)
        results = dict(self._results())
        self.output_names = [*results]
        self._graph.output(tuple(results.values()))
        self.module = GraphModule(program.graph_module, self._graph)
        self.module = copy.deepcopy(self.module) if any(self.module.children()) else self.module
        for each in self.module.modules():
            if isinstance(each, GraphModule):
                _mend_calls(each)

    def _add_arguments(self) -> None:
        program, leaves = self._program, iter(input_leaves(self._program))
        tensors = {**program.constants, **program.state_dict}
        for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs):
            if spec.kind is InputKind.USER_INPUT:
                leaf = next(leaves)
                is_fixed = isinstance(spec.arg, ConstantArgument)
                self._copies[node] = spec.arg.value if is_fixed else self._argument(node, leaf, value_of(node))
            elif spec.kind in _OWNED:
                if node.users or any(spec.target == each.target for each in program.graph_signature.output_specs):
                    self._copies[node] = self._own(node, Owned(spec.target, tensors[spec.target]), value_of(node))
            else:
                raise Error(f"the model uses {spec.arg.name}, which is a side effect or an object, and not a tensor")
            if node in self._copies:
                self._targets[spec.target or node.name] = self._copies[node]

    def _own(self, node: Node, owned: Owned, example: Any) -> Node:
        """Returns the node for a tensor of the model. A subclass, such as a quantized weight, is built from pieces."""
        x = owned.tensor
        if is_traceable_wrapper_subclass(x):
            names, context = x.__tensor_flatten__()
            inner = [Owned(f"{owned.name}.{name}", getattr(x, name)) for name in names]
            pieces = [self._own(node, each, _piece_of(example, name, each.tensor)) for name, each in zip(names, inner)]

            def assembled(*given: Any) -> Any:
                return type(x).__tensor_unflatten__(dict(zip(names, given)), context, x.shape, x.stride())

            return self._graph.call_function(assembled, tuple(pieces))
        if reason := _why_not_stored(x):
            raise Error(f"{owned.name} cannot be exported, because {reason}")
        if owned.key not in self._seen:
            self._seen[owned.key] = self._argument(node, owned, example)
        return self._seen[owned.key]

    def _argument(self, node: Node, role: Owned | Leaf, example: Any) -> Node:
        self.roles.append(role)
        self.examples.append(example)
        argument = self._graph.node_copy(node)
        argument.target, argument.meta["val"] = argument.name, example
        return argument

    def _results(self) -> Iterator[tuple[str, Node]]:
        """Yields the user's results, but for those such as None that tracing found to be constant."""
        names, updates = iter(output_names(self._program)), []
        for x, spec in zip(self._program.graph.output_node().args[0], self._program.graph_signature.output_specs):
            if spec.kind in _UPDATES:
                updates.append((self._targets[spec.target], self._snapshot(x)))
            elif spec.kind is not OutputKind.USER_OUTPUT:
                raise Error("the program computes gradients or has side effects, and only inference can be exported")
            else:
                name = next(names)
                if isinstance(x, Node):
                    yield name, self._snapshot(x)
        for pair in updates:
            self._graph.call_function(aten.copy_.default, pair)

    def _snapshot(self, node: Node) -> Node:
        """A clone keeps a view of a buffer from seeing an update, and costs nothing once it is lowered."""
        is_tensor = isinstance(value_of(node), torch.Tensor)
        return self._graph.call_function(aten.clone.default, (self._copies[node],)) if is_tensor else self._copies[node]


def _why_not_stored(x: Any) -> str | None:
    is_subclass = type(x) not in (torch.Tensor, torch.nn.Parameter)
    return why_not_plain(x) or (f"it is a {type(x).__name__}" if is_subclass else None)


def _mend_calls(module: GraphModule) -> None:
    """Does for exported ops what `tracing.calls` does for Dynamo's calls."""
    for node in [*module.graph.nodes]:
        name = str(node.target)
        if name.startswith(("aten.upsample_", "aten._upsample_")) and name.endswith(".vec"):
            scales = node.args[-1] if node.args[1] is None else None
            if not is_traced_exactly(value_of(node.args[0]), scales, name.partition("upsample_")[2]):
                raise cannot_compile(node, "eager's kernels differ from its formula on these arguments")
            if node.target in interpolation.OPS:
                node.target = interpolation.interpolate
        elif node.target is aten.scaled_dot_product_attention.default:
            node.target = attend
        elif node.target is aten.one_hot.default and len(node.args) > 1:
            with module.graph.inserting_before(node):
                node.update_arg(0, checked := module.graph.call_function(check_classes, node.args))
                checked.meta["stack_trace"] = node.meta.get("stack_trace")
    module.recompile()
