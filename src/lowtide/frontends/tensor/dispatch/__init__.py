"""Fuses generics into dispatches: kernels that each run on all threads, with buffers only between them.

    %p = linalg.matmul                        %r = flow.dispatch.workgroups(%x, %packed, %bias) {
    %q = linalg.generic { %p + %bias }   ->     %p = linalg.generic { total + x[..] * packed[..] }
    %r = linalg.generic { max(%q, 0) }          %r = linalg.generic { max(p[..] + bias[..], 0) } }

`reads` counts how often each tensor is read. `fusion` inlines those that are read once or cost nothing, and makes
every other one a *job*, in the layout that is cheapest to write. `operands` prepares contractions for the
micro-kernel, and `winograd` and `windows` the operands of convolutions. `groups` puts jobs together where one
needs only a tile or a row of another, and `workgroups` writes each group as a dispatch.
`outline_dispatches` then makes each a function, and `hoist_constants` moves those that read only
constants to compile time.
"""
