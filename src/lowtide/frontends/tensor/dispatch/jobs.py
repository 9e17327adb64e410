"""Names the attributes that `form_dispatches` leaves in a dispatch for `to_loops.dispatch_to_loops`."""

from lowtide.dialects.properties import I64_ARRAY, array_of

SIZES = "lowtide.sizes"
"""This says how many of a dispatch's leading arguments are sizes, and so are not negative."""
JOB = "lowtide.job"
"""This marks a job's generic with how many of its outer loops count the rows that the jobs share, or -1."""
COLUMNS = "lowtide.columns"
"""This says how many of a contraction's loops are columns."""
PANEL, MEMBERS = "lowtide.panel", "lowtide.members"
"""For a packed right side, these give the width of a panel and the number of elements in a lane."""
WINOGRAD, FILTERS = "lowtide.winograd", "lowtide.filters"
"""These give the side of a convolution's tiles, and the number of the argument that has any transformed filters."""
OVERWRITES = "lowtide.overwrites"
"""This lists pairs (result, argument) of a dispatch in which the result may overwrite the argument's memory."""
PAIRS = array_of(I64_ARRAY)
