import os

import pytest

from shardsmith.common import threads

V1 = "4:memory:/pod/box\n3:cpuset:/other\n2:cpu,cpuacct:/pod/box\n0::/\n"


def v1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    "membership, files, expected",
    [
        ("0::/\n", {"cpu.max": "200000 100000"}, 2),
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/\n", {"cpu.max": "10000 100000"}, 1),
        ("0::/\n", {"cpu.max": "125000 50000"}, 3),
        ("0::/\n", {"cpu.max": "9600000 100000"}, 64),
        ("0::/pod/a:b\n", {"pod/a:b/cpu.max": "800000 100000", "pod/cpu.max": "400000 100000"}, 4),
        ("0::/pod/box\n", {"pod/box/cpu.max": "max 100000", "pod/other/cpu.max": "100000 100000"}, 64),
        (V1, v1("pod/box", "300000") | v1("pod", "-1") | v1("other", "100000"), 3),
        (V1, v1(".", "200000"), 2),  # Docker without a cgroup namespace
        (V1, v1(".", "-1"), 64),
        (None, {}, 64),
    ],
)
def test_the_workers_follow_a_containers_quota(tmp_path, monkeypatch, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text + "\n" for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(threads, "_ROOT", tmp_path)
    assert threads.usable_cores() == expected
