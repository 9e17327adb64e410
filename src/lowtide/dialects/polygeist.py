"""The two `polygeist` ops that join C's pointers to memrefs."""

from lowtide.dialects.spec import define

# The address of the first element: unlike `ptr.to_ptr`, it includes the memref's offset.
define("polygeist.memref2pointer", "source: M -> P")
define("polygeist.pointer2memref", "source: P -> M")
