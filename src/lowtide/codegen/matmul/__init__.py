"""The one engine for contractions. A front end describes a `product.Product`, and `engine` writes its loops.

`instructions` picks what multiplies, `tiles` what stays in registers, and `blocking` what stays in the caches.
`packing` lays operands out for the `microkernel`, and `prefetch` asks for the next ones meanwhile. `buffers` is the
adapter for operands that are in memrefs already, as a kernel's are.
"""
