"""Carries out a command of `lowtide cc`. clang's driver turns the command into jobs, and Lowtide runs those."""
