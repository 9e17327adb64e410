"""Checks a program's types and shapes, and reduces its many kinds of op to `linalg.generic` and a few of `flow`."""
