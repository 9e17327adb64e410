"""`dense_resource` constants, whose bytes stand in a section of their own at the end of a file."""

from dataclasses import dataclass
from typing import Any

from xdsl.ir import Data

from lowtide.dialects.core import Type

ELIDED = "__elided__"
"""The name of a resource whose bytes have been left out. Its program compiles, but cannot run."""


@dataclass(frozen=True, eq=False)
class Blob:
    name: str
    type: Type
    content: bytes | memoryview


class Resource(Data[Blob]):
    name = "dense_resource"

    def get_type(self) -> Type:
        return self.data.type

    @classmethod
    def parse_parameter(cls, parser: Any) -> Blob:
        raise NotImplementedError("the parser reads it")

    def print_parameter(self, printer: Any) -> None:
        raise NotImplementedError("the printer writes it")
