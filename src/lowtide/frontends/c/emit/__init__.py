"""Builds the loops of a plan and the run-time tests before them, and splices a call to them into the C function."""
