"""Matrix products: the choice of register tile, and the micro-kernel."""
