"""The default number of threads stays within a container's CPU quota."""

import pytest

from lowtide.runtime import threads
from lowtide.runtime.quota import cpu_quota

V1 = "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n3:cpuset:/\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/pod/a", {"pod/a/cpu.max": "800000 100000", "pod/cpu.max": "300000 100000"}, 3),
        ("0::/not/mounted", {"cpu.max": "1000 100000"}, 1),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, 4),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, None),
        (None, {}, None),
    ],
)
def test_both_versions_of_control_groups(groups, files, cores, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores


@pytest.mark.parametrize(("setting", "count"), [("", 1), ("3", 3)])
def test_the_quota_holds_unless_the_user_gives_a_number(setting, count, monkeypatch):
    monkeypatch.setenv("LOWTIDE_NUM_THREADS", setting)
    monkeypatch.setattr(threads, "cpu_quota", lambda: 1)
    monkeypatch.setattr(threads, "_provider", threads._provider.__wrapped__)
    assert threads.provider()[0] == count
