"""Builds the polyhedral model of a nest: its statements over integer polynomials, its arrays and their dependences."""
