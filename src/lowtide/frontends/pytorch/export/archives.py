"""Reads a `.pt2` file, as `torch.export.save` writes it."""

import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from unittest.mock import patch

from torch.export import ExportedProgram

from lowtide.errors import Error, failing_to
from lowtide.frontends.pytorch.private import SERIALIZED_TYPE_TO_PYTHON_TYPE, load_pt2

_CONTAINER = re.compile(rb'\\"type\\": \\"([\w.]+)\\"')
"""This finds the type of a container of arguments or results, in the JSON that is nested in a model's JSON."""


def read_archive(file: Path) -> ExportedProgram:
    """Containers of a type that is not imported, such as the outputs of transformers, are read as dictionaries."""
    with failing_to(f"read {file}"), file.open("rb") as stream:
        try:
            archive = zipfile.ZipFile(stream)
            if min((each.header_offset for each in archive.infolist()), default=1):
                raise zipfile.BadZipFile  # The end that was found is that of an archive inside it.
            models = (archive.read(name) for name in archive.namelist() if re.search(r"/models/[^/]*\.json$", name))
            named = {name.decode() for model in models for name in _CONTAINER.findall(model)}
            damaged = archive.testzip()
        except zipfile.BadZipFile:
            raise Error(f"{file} is truncated, or is not an archive from torch.export.save") from None
    if damaged:
        raise Error(f"{file} is damaged: the checksum of {damaged} is wrong")
    unknown = dict.fromkeys(named - SERIALIZED_TYPE_TO_PYTHON_TYPE.keys(), OrderedDict)
    try:
        with patch.dict(SERIALIZED_TYPE_TO_PYTHON_TYPE, unknown):
            programs = load_pt2(str(file)).exported_programs
    except Exception as error:
        raise Error(f"PyTorch cannot read {file} as an archive from torch.export.save: {error}") from error
    if "model" not in programs:
        raise Error(f"{file} holds no exported program; write it with torch.export.save")
    return programs["model"]
