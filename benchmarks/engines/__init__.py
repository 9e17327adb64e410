"""An adapter for each engine. Its `contenders` gives, by setting, the functions that a worker prepares calls with.

Models are converted in the main process. The adapters import PyTorch only for that, so a peer's worker never loads it.
"""

import os
import tempfile
from pathlib import Path

# The peers report on their use unless these are set before they are imported. OpenVINO's converter reads `CI`.
os.environ.update(ORT_DISABLE_TELEMETRY="1", NNCF_CI="1", CI="true")


def cached(path, write):
    """Returns the path, after `write` has made the file if it was missing. Files that it writes beside it are kept."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            write(Path(drafts, path.name))
            for draft in sorted(Path(drafts).iterdir(), key=lambda each: each.name == path.name):
                draft.replace(path.with_name(draft.name))
    return path
