"""One package for each kind of source. `pytorch` goes through `tensor`; the others stand alone."""
