"""Passes that take the IR from one dialect to another, each with its legality target."""
