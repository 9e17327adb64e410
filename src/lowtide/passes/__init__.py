"""Clean-ups and lowerings that any front end may run before its program is loops on buffers."""
