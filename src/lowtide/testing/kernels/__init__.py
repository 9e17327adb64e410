"""Makes Triton appear to drive a GPU, and holds each compilation and launch to that GPU's rules."""
