"""Building and rewriting IR: the builder, rule tables, their two drivers, and the pass runner."""
