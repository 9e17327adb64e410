"""What Triton's front end and the check of hints agree on."""

NAMES = {"multiple_of": "tt.divisibility", "max_contiguous": "tt.contiguity", "max_constancy": "tt.constancy"}
"""Maps each hint to the attribute in which Triton keeps it."""
WIDEST_ACCESS = 16
"""No GPU needs a pointer to be aligned further than this, and memory on a CPU may not be."""


def mark_name(hint: str) -> str:
    """Returns the name of the attribute that holds a hint's line and column."""
    return f"lowtide.{hint}"
