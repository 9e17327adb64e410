"""The numbers that `form_dispatches` leaves in a dispatch, for `to_loops.dispatch_to_loops`."""

from lowtide.dialects.properties import I64_ARRAY, array_of

SIZES = "lowtide.sizes"
"""On the dispatch: its first so many arguments are not negative."""
JOB = "lowtide.job"
"""On each generic that fills buffers: how many of its outer loops count the rows that the jobs share, or -1."""
COLUMNS = "lowtide.columns"
"""On a contraction: how many of its loops are columns."""
PANEL, MEMBERS = "lowtide.panel", "lowtide.members"
"""If its right side is packed: the width of a panel, and the elements in a lane."""
OVERWRITES = "lowtide.overwrites"
"""On the dispatch: pairs of the number of a result, and that of an argument whose memory it may be written over."""
PAIRS = array_of(I64_ARRAY)
