"""torch-mlir's `tm_tensor` dialect: what it emits beside `linalg`."""

from lowtide.dialects.linalg import STRUCTURED
from lowtide.dialects.properties import ANY, BOOL, I64, I64_ARRAY
from lowtide.dialects.spec import define

_OPERANDS = "ins ( $inputs : Ts ) outs ( $outputs : Us )"

# softmax(q k^T scale + mask) v, with a scale of 1 / sqrt(q's last size) by default. A mask of i1 says what to keep.
define("tm_tensor.attention", STRUCTURED, f"attrs {_OPERANDS} -> Rs", scale=ANY)
# The outputs are the running results and the totals. An exclusive scan starts from the second.
define(
    "tm_tensor.scan",
    STRUCTURED,
    f"dimension ( @dimension ) inclusive ( @inclusive ) attrs {_OPERANDS} region -> Rs",
    dimension=I64,
    inclusive=BOOL,
)
# The inputs are updates and a row of indices for each. The region combines an update with what is there.
define(
    "tm_tensor.scatter",
    STRUCTURED,
    f"attrs unique_indices ( @unique_indices ) {_OPERANDS} region -> Rs",
    dimension_map=I64_ARRAY,
    unique_indices=BOOL,
)
define("tm_tensor.yield", "values*: Ts", "attrs { $values : Ts }", is_terminator=True)
