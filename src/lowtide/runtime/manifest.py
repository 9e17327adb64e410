"""What a compiled library says about itself: JSON in the C string `lowtide_manifest`. docs/export.md has the format.

Users keep their libraries, so whatever `FORMAT` was written must stay readable. A field may be added without a new
number if a reader can ignore it.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from lowtide.errors import Error
from lowtide.runtime.abi import Parameter

SYMBOL = "lowtide_manifest"
FORMAT = 1
WRONG_CPU, TRUNCATED, NO_CONTEXT = -4, -5, -6
"""The statuses that only a library gives."""


@dataclass(frozen=True)
class Signature:
    """Describes a function as its callers see it: without its state and its constants."""

    symbol: str
    inputs: Mapping[str, Parameter]
    outputs: Mapping[str, Parameter]


@dataclass(frozen=True)
class Manifest:
    prefix: str
    """What the names of the library's functions in C start with."""
    has_context: bool
    has_signs: bool
    """Whether a signed parameter must get signed numbers."""
    functions: Mapping[str, Signature]

    def text(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)})

    @staticmethod
    def parse(text: bytes, file: str) -> "Manifest":
        fields = json.loads(text)
        if fields["format"] > FORMAT:
            found = f"{file} is a library of format {fields['format']}"
            raise Error(f"{found}, and this release of Lowtide reads up to {FORMAT}; upgrade it")
        functions = {
            name: Signature(each["symbol"], _parameters(each["inputs"]), _parameters(each["outputs"]))
            for name, each in fields["functions"].items()
        }
        return Manifest(fields["prefix"], fields["has_context"], fields["has_signs"], functions)


def _parameters(listed: Mapping[str, Any]) -> dict[str, Parameter]:
    return {
        name: Parameter(x["dtype"], None if x["shape"] is None else tuple(x["shape"])) for name, x in listed.items()
    }
