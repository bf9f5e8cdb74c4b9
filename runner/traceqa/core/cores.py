"""How many cores this process may really use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """A container sees all of its host's cores, although its affinity or its quota may allow only a few."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    for folder in _control_groups(root):
        # A group with no quota lacks the files, or has "max" or -1 in them.
        with suppress(OSError, ValueError):
            quota, period = _quota_and_period(folder)
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def _control_groups(root: Path) -> list[Path]:
    """The folders of this process's control groups and of their ancestors, in either version of cgroups."""
    try:
        lines = (root / "proc/self/cgroup").read_text("utf-8", errors="replace").splitlines()
    except OSError:
        return []
    folders = []
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        folders += [root / "sys/fs/cgroup" / controllers / part for part in (group, *group.parents)]
    return folders


def _quota_and_period(folder: Path) -> tuple[int, int]:
    if (folder / "cpu.max").exists():
        quota, period = (folder / "cpu.max").read_bytes().split()
    else:
        quota = (folder / "cpu.cfs_quota_us").read_bytes()
        period = (folder / "cpu.cfs_period_us").read_bytes()
    return int(quota), int(period)
