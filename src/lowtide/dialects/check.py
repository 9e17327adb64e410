"""IREE's `check` dialect: what a test expects. Here the first one that fails stops the program."""

from typing import Any

from lowtide.dialects.arith import VALUE
from lowtide.dialects.properties import FLOAT
from lowtide.dialects.spec import Effect, define

_TOLERANCES = "{ , atol @atol } { , rtol @rtol }"
_ALMOST: dict[str, Any] = {"effect": Effect.WRITE, "atol": FLOAT, "rtol": FLOAT}

for _name in ("true", "false", "all_true"):
    define(f"check.expect_{_name}", "lhs: T", "( $lhs ) attrs : T", effect=Effect.WRITE)
define("check.expect_eq", "lhs: T, rhs: T", "( $lhs , $rhs ) attrs : T", effect=Effect.WRITE)
define("check.expect_eq_const", "lhs: T", "( $lhs , @value ) attrs : T", effect=Effect.WRITE, value=VALUE)
define("check.expect_almost_eq", "lhs: T, rhs: T", f"( $lhs , $rhs {_TOLERANCES} ) attrs : T", **_ALMOST)
define("check.expect_almost_eq_const", "lhs: T", f"( $lhs , @value {_TOLERANCES} ) attrs : T", value=VALUE, **_ALMOST)
