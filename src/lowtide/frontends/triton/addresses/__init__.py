"""Finds the strided views behind a kernel's blocks of pointers, and checks that its accesses stay in bounds."""
