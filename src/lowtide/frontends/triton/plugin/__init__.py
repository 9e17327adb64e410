"""Implements the Triton back end `cpu`: all that Triton calls, and every change to its front end.

Triton requires the names `compiler` and `driver`. Every `import triton` imports both, so they must stay light.
"""
