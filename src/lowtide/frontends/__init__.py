"""One package for each kind of source, which owns all that only it uses. Only `pytorch` imports another, `tensor`."""
