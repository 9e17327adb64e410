"""The optimiser works on this model of a loop nest, in which statements have polynomials for subscripts.

    for (i = 0; i < n; i++) {            t0[i0] = 0                     0 <= i0 < p0
      float s = 0;
      for (j = 0; j < m; j++)            t0[i0] = t0[i0] + a[4*i0*p1 + 4*i1]    and 0 <= i1 < p1
        s += a[i * m + j];
      out[i] = s;                        out[4*i0] = t0[i0]
    }

A scalar that changes becomes a *temporary*, with one element for each iteration of the loops around it. So it
ties no iterations together; `storage.py` shrinks it again once the order of the loops is known.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from lowtide.dialects import types
from lowtide.dialects.arith import Number
from lowtide.dialects.core import Operation, Type, Value, position
from lowtide.errors import Position
from lowtide.frontends.c.model.excerpts import quote
from lowtide.polynomials import Item, Polynomial

CALLS = ("rt.libm", "llvm.call")
"""These ops call the math library. Only the second sets `errno`; without a callee, it calls its first operand."""
ADDRESS = "llvm.ptrtoint"
DEREFERENCEABLE = "dereferenceable"
"""An `llvm.call` with this callee says that a number of bytes at a pointer can be read at any time."""
NO_ERROR = "no error ends the loop"
"""An `rt.assert` with this message stands for an exit in the source."""
CLEAR = "bzero"
"""An `llvm.call` with this callee sets a number of bytes at a pointer to zero."""
CHECKED_ROOT = "sqrt"
"""An `rt.libm` with this callee is a square root that sets `errno`. Unlike other such calls, it can be vectorized."""


class Unsupported(Exception):
    """The nest stays as it is. The reason follows the word "because", and `{}` in it quotes the source at a place."""

    def __init__(self, reason: str, place: Position | None = None) -> None:
        super().__init__(reason)
        self.reason, self.place = reason, place

    def __str__(self) -> str:
        return self.reason.replace("{}", quote(self.place), 1) if self.place or "{}" in self.reason else self.reason

    @staticmethod
    @contextmanager
    def at(place: Position | None) -> Iterator[None]:
        """Gives a place to any refusal that has none."""
        try:
            yield
        except Unsupported as refusal:
            if refusal.place is None and "{}" in refusal.reason:
                refusal.place = place
            raise


@dataclass(frozen=True, eq=False)
class Symbol:
    """A symbol is a loop's iterator, a parameter of the nest, or a function of those that is not a polynomial."""

    name: str
    value: "Expr | None" = None
    definition: "Expr | None" = None
    """For a function, this is a condition that holds of its result, which is written `RESULT`."""
    is_parameter: bool = False

    def __repr__(self) -> str:
        return self.name


RESULT = Symbol("result")
ROW = Symbol("row", is_parameter=True)
"""This stands for the stride between the rows of a `RowTable`. It has no value, since they may lie anywhere."""
Monomial = tuple[Symbol, ...]


@cache
def iterator(depth: int) -> Symbol:
    return Symbol(f"i{depth}")


class Poly(Polynomial[Symbol]):
    @staticmethod
    def ordered(items: Iterable[Item]) -> Iterable[Item]:
        return sorted(items, key=repr)

    def __repr__(self) -> str:
        return " + ".join("*".join(map(str, (c, *m))) for m, c in self.terms.items()) or "0"

    @property
    def symbols(self) -> list[Symbol]:
        return list(dict.fromkeys(symbol for monomial in self.terms for symbol in monomial))

    @property
    def is_affine(self) -> bool:
        return all(len(monomial) <= 1 for monomial in self.terms)

    @property
    def is_invariant(self) -> bool:
        return all(symbol.is_parameter for symbol in self.symbols)

    def divided(self, divisor: int) -> "Poly | None":
        is_exact = all(factor % divisor == 0 for factor in self.terms.values())
        return Poly((m, factor // divisor) for m, factor in self.terms.items()) if is_exact else None

    def substitute(self, values: Mapping[Symbol, "Poly"]) -> "Poly":
        total = Poly()
        for monomial, factor in self.terms.items():
            term = Poly.of(factor)
            for symbol in monomial:
                term *= values.get(symbol, symbol)
            total += term
        return total

    def step(self, symbol: Symbol) -> "Poly":
        """Returns how much the polynomial grows when the symbol grows by one."""
        return self.substitute({symbol: Poly.of(symbol) + 1}) - self


class Expr:
    """An expression is a node of a DAG. Expressions share their operands, so walk them with `parts`."""

    type: Type

    @property
    def operands(self) -> tuple["Expr", ...]:
        return ()

    @cached_property
    def parts(self) -> list["Expr"]:
        """Returns each subexpression once, operands first and this one last. It does not look inside parameters."""
        return list(dict.fromkeys([*(part for each in self.operands for part in each.parts), self]))

    @cached_property
    def reads(self) -> list["Access"]:
        return [part for part in self.parts if isinstance(part, Access)]

    @cached_property
    def depths(self) -> frozenset[int]:
        """Returns the depths of the loops whose iterators the expression depends on."""
        names = {symbol.name for part in self.parts if isinstance(part, Index) for symbol in part.poly.symbols}
        ranks = (access.array.rank for access in self.reads)
        return frozenset({int(name[1:]) for name in names if name[0] == "i"} | {*range(max(ranks, default=0))})


@dataclass(eq=False)
class Constant(Expr):
    number: Number
    type: Type


@dataclass(eq=False)
class Argument(Expr):
    value: Value
    type: Type


@dataclass(eq=False)
class Index(Expr):
    poly: Poly
    type: Type = types.index

    @property
    def operands(self) -> tuple[Expr, ...]:
        return tuple(each.value for each in self.poly.symbols if each.value and not each.is_parameter)


@dataclass(eq=False)
class Apply(Expr):
    """This applies an op without side effects. For `scf.if`, only the chosen operand may be evaluated."""

    name: str
    arguments: tuple[Expr, ...]
    type: Type
    properties: Mapping[str, Any] = field(default_factory=dict)

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments

    @property
    def is_opaque(self) -> bool:
        return self.name == "llvm.call" and "callee" not in self.properties

    @property
    def can_set_errno(self) -> bool:
        """Returns whether this is a call that may set `errno`, which includes a square root."""
        return self.name == "llvm.call" or self.properties.get("callee") == CHECKED_ROOT


@dataclass(eq=False)
class Array:
    """An array is the memory behind one base pointer, or a temporary if it has no pointer."""

    name: str
    pointer: Expr | None = None
    rank: int = 0
    """A temporary has an element for each value of this many iterators."""
    size: int = 0
    """This is the size in bytes of a local array. The temporary then has a whole such array for each element."""
    rows: "RowTable | None" = None


@dataclass(frozen=True)
class RowTable:
    """The pointer to row `r` of an array such as `double **` is at the byte offset `first + r * stride` in a table."""

    table: Array
    first: int
    stride: int

    @staticmethod
    def split(offset: Poly) -> tuple[Poly, Poly]:
        """Returns the row that an access's offset is in, and the offset from the start of that row."""
        within = offset.substitute({ROW: Poly()})
        return (offset - within).substitute({ROW: Poly.of(1)}), within

    def entry(self, row: Poly, scope: "Scope") -> "Access":
        return Access(self.table, Index(row * self.stride + self.first), types.i64, scope)


@dataclass(eq=False)
class Local(Expr):
    """This is the address of a local array, which is one that is declared inside the nest."""

    array: Array
    type: Type


@dataclass(eq=False)
class SourceLoop:
    position: Position | None
    bounds: tuple[Expr, ...] = ()
    """These are the loop's own constraints, each of the form `poly >= 0`."""


@dataclass(eq=False)
class Scope:
    """A scope is an iteration domain: the loops around a statement or an access, and the conditions on it."""

    loops: tuple[SourceLoop, ...] = ()
    constraints: tuple[Expr, ...] = ()
    """These are the affine conditions, which include the bounds of the loops."""
    guards: tuple[Expr, ...] = ()
    """These are the conditions on data, which the analysis takes as possibly true."""


@dataclass(eq=False)
class Access(Expr):
    array: Array
    offset: Index
    """The offset from the array's base is in bytes."""
    type: Type
    scope: Scope
    epoch: int = 0
    """This is the number of statements that come before the access in the source."""
    source: Operation | None = None
    is_certain: bool = True
    """This says that the source makes the access wherever its scope's constraints hold, whatever the data."""

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.offset,)

    @property
    def position(self) -> Position | None:
        return position(self.source) if self.source else None

    @property
    def cell(self) -> tuple[Array, Poly, Type]:
        return self.array, self.offset.poly, self.type


@dataclass(eq=False)
class Hoisted(Expr):
    """This load gives a bound, a subscript or a pointer. It is done once before the nest, which must not change it."""

    access: Access
    type: Type
    others: list[Scope] = field(default_factory=list)
    """The source also loads the value in these scopes. They may use it only if the first load happens."""
    anchor: Access | None = None
    """If the source loads the value only for some data, it is safe to load if it shares a page with this access."""


@dataclass(eq=False)
class Statement:
    """A statement computes all its values, and then stores them in its targets."""

    scope: Scope
    targets: tuple[Access, ...]
    values: tuple[Expr, ...]
    position: Position | None = None

    @property
    def depth(self) -> int:
        return len(self.scope.loops)

    @cached_property
    def parts(self) -> list[Expr]:
        roots = (*self.scope.guards, *self.values, *(target.offset for target in self.targets))
        return list(dict.fromkeys(part for root in roots for part in root.parts))

    @cached_property
    def reads(self) -> list[Access]:
        return [part for part in self.parts if isinstance(part, Access)]

    @property
    def accesses(self) -> list[Access]:
        return [*self.reads, *self.targets]

    @cached_property
    def needs_thread_errno(self) -> bool:
        """Returns whether it calls a library function that writes its thread's `errno`, and so has no vector form."""
        return any(isinstance(part, Apply) and part.name == "llvm.call" for part in self.parts)

    @cached_property
    def is_opaque(self) -> bool:
        """Returns whether it calls a function through a pointer, which may read any memory or abort."""
        return any(isinstance(x, Apply) and x.is_opaque for x in self.parts)

    def scope_of(self, access: Access) -> Scope:
        """Returns an access's iterations, which are fewer than its statement's if it is in an arm of a choice."""
        return Scope(self.scope.loops, tuple(dict.fromkeys(self.scope.constraints + access.scope.constraints)))


@dataclass(frozen=True)
class Range:
    """The model is right only if `low <= poly <= high` throughout the scope."""

    poly: Poly
    low: int
    high: int
    scope: Scope

    @cached_property
    def inputs(self) -> set[Symbol | Hoisted]:
        return needs(Index(self.poly), *self.scope.constraints)


@dataclass(frozen=True)
class Probe:
    """A probe finds the least and greatest value of a subscript that depends on data, before the nest runs."""

    statement: Statement
    """This has the subscript as its only value, and no target."""
    low: Symbol
    high: Symbol


@dataclass
class Nest:
    statements: list[Statement] = field(default_factory=list)
    """The statements are in the order of the source."""
    invariants: list[Symbol | Hoisted] = field(default_factory=list)
    """These are the parameters and hoisted loads, each after those that it needs."""
    ranges: list[Range] = field(default_factory=list)
    exits: list[Statement] = field(default_factory=list)
    """Each of these has no target, and a condition on data for its value. If that fails, an error ends the nest."""
    probes: list[Probe] = field(default_factory=list)
    untiled: list[tuple[SourceLoop, int, Position | None]] = field(default_factory=list)
    """Each of these loops had a loop over its tiles, at a depth and a place, which is left out of the model."""
    unrolled: list[Position | None] = field(default_factory=list)

    def accesses(self, array: Array) -> list[tuple[Access, Scope]]:
        return [(x, each.scope_of(x)) for each in self.statements for x in each.accesses if x.array is array]

    @property
    def arrays(self) -> list[Array]:
        return list(dict.fromkeys(access.array for each in self.statements for access in each.accesses))

    @property
    def written(self) -> list[Array]:
        return list(dict.fromkeys(target.array for each in self.statements for target in each.targets))


def same(x: Expr, y: Expr) -> bool:
    """Returns whether two parts of one statement have the same value."""
    match x, y:
        case Access(), Access():
            return x.cell == y.cell
        case Apply(), Apply():
            is_alike = (x.name, x.type, x.properties) == (y.name, y.type, y.properties)
            return x is y or (is_alike and all(map(same, x.arguments, y.arguments)))
        case Index(), Index():
            return (x.poly, x.type) == (y.poly, y.type)
        case Constant(), Constant():
            return (repr(x.number), x.type) == (repr(y.number), y.type)
        case Argument(), Argument():
            return x.value is y.value
    return x is y


def needs(*exprs: Expr) -> set[Symbol | Hoisted]:
    """Returns the parameters and hoisted loads that the expressions are computed from."""
    parts = [part for each in exprs for part in each.parts]
    symbols = {x for part in parts if isinstance(part, Index) for x in part.poly.symbols}
    sources = [each.value if each.is_parameter else each.definition for each in symbols]
    inner = needs(*filter(None, sources)) if any(sources) else ()
    return {*(x for x in symbols if x.is_parameter), *inner, *(part for part in parts if isinstance(part, Hoisted))}


def compare(predicate: str, x: Poly | Symbol | int, y: Poly | Symbol | int) -> Expr:
    return Apply("arith.cmpi", (Index(Poly.of(x)), Index(Poly.of(y))), types.i1, {"predicate": predicate})


def both(x: Expr, y: Expr) -> Expr:
    return Apply("arith.andi", (x, y), types.i1)


def either(x: Expr, y: Expr) -> Expr:
    return Apply("arith.ori", (x, y), types.i1)


def negation(x: Expr) -> Expr:
    return Apply("arith.xori", (x, Constant(-1, types.i1)), types.i1)
