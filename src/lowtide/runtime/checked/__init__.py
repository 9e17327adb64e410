"""Runs a launch under the rules of `gpu_model`.

Programs run one at a time and in order, so a report is the same on every run. Before and after each access that
matters, the kernel calls the *monitor*: native code that tests a store against its view, and stamps shadow memory with
who last wrote and read each element. It calls back into Python only when it needs to know what atomics have ordered
(`clocks`), or when a program waits for another (`turns`).
"""
