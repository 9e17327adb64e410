"""The verifier, and what each op requires beyond its signature."""
