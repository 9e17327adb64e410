"""Help for running test suites that were written for a GPU."""
