"""The CPU quota of the process's control group, which is how a container is held to a few cores."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def cpu_quota(root: Path = Path("/")) -> int | None:
    """Returns the tightest quota of the group and those above it, rounded up to whole cores, or None."""
    quotas = []
    for files in _quota_files(root):
        with suppress(OSError, ValueError):  # Without a quota, version 2 says "max" and version 1 says -1.
            time, period = (int(word) for file in files for word in file.read_bytes().split())
            if time > 0:
                quotas.append(-(-time // period))
    return min(quotas, default=None)


def _quota_files(root: Path) -> Iterator[list[Path]]:
    """Yields the quota files of each group up to the mount point, which is where a container may see its own group."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            mount, group = root / "sys/fs/cgroup" / controllers, Path(path.lstrip("/"))
            for folder in (mount / each for each in (group, *group.parents)):
                if not controllers:
                    yield [folder / "cpu.max"]
                elif "cpu" in controllers.split(","):
                    yield [folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"]
