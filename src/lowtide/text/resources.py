"""The section at the end of a file that holds the bytes of its `dense_resource` constants.

The bytes are lifted out of the text a line at a time before it is parsed, since they may be gigabytes.
"""

import binascii
import re
from collections.abc import Iterable, Iterator

from lowtide.dialects.resources import Blob

_ENTRY = re.compile(rb'(?:"([^"]*)"|([\w$.-]+))\s*:\s*"0x')
_ALIGNMENT = 8
"""The number of hex digits that give a resource's alignment, before its bytes."""


def lift(lines: Iterable[bytes], contents: dict[str, bytes]) -> Iterator[bytes]:
    """Yields the lines without the resources' bytes, which go into `contents`. An entry that is not hex is left out."""
    is_in_section = False
    for line in lines:
        start = 0 if is_in_section else line.find(b"{-#")
        is_in_section = is_in_section or (start >= 0 and b"//" not in line[:start])
        kept, at = [], 0
        while (
            is_in_section
            and (entry := _ENTRY.search(line, max(at, start)))
            and (end := line.find(b'"', entry.end())) > 0
        ):
            try:
                name = (entry[1] or entry[2] or b"").decode(errors="replace")
                contents[name] = binascii.unhexlify(memoryview(line)[entry.end() + _ALIGNMENT : end])
            except binascii.Error:
                pass
            kept.append(line[at : entry.end()] + b'"')
            at = end + 1
        yield b"".join([*kept, line[at:]])


def section(blobs: Iterable[Blob]) -> str:
    entries = ",\n".join(f'      "{blob.name}": "0x40000000{blob.content.hex().upper()}"' for blob in blobs)
    return f"\n\n{{-#\n  dialect_resources: {{\n    builtin: {{\n{entries}\n    }}\n  }}\n#-}}" if entries else ""
