"""The Triton back end `cpu`. Every `import triton` imports `compiler` and `driver`, so both must stay light."""
