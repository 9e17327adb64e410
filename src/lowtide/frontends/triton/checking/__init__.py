"""The passes that a kernel also goes through when its launch stands in for a GPU's. See `runtime.checked`."""
