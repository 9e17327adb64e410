"""Passes that leave the IR at the level where they found it."""
