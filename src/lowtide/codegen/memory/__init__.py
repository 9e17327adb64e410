"""Buffers and views: their places in scratch memory, copies between them, and their lowering to pointers."""
