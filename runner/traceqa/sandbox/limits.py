"""A container's limits on memory, CPU and processes: asking for them, and finding out which of them hold.

An engine's own account is not relied on. Some drop a limit that they lack, and some refuse the whole container.
"""

import re
import secrets
import threading
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import docker
from docker.errors import APIError

from traceqa.core.logs import log
from traceqa.core.result import unenforced_sentence
from traceqa.sandbox import owner

MEMORY = "memory"
SWAP = "swap"
CPU = "CPU"
PROCESSES = "processes"
BUILD_MEMORY = "a build's memory"
_CGROUP = "/sys/fs/cgroup"
_TRIAL_SECONDS = 60

ReadFile = Callable[[str], str]  # Gives the text of a file in a container, or "" if there is no such file.


@dataclass(frozen=True)
class ContainerLimits:
    """The most that one container may use."""

    memory_mb: int
    cpus: float
    pids: int

    def options(self, leaving_out: Collection[str] = ()) -> dict[str, Any]:
        """The arguments for docker-py's `create_host_config`."""
        by_limit: dict[str, dict[str, Any]] = {
            MEMORY: {"mem_limit": f"{self.memory_mb}m"},
            SWAP: {"memswap_limit": f"{self.memory_mb}m"},
            CPU: {"nano_cpus": int(self.cpus * 1e9)},
            PROCESSES: {"pids_limit": self.pids},
        }
        options = {}
        for name, of_limit in by_limit.items():
            if name not in leaving_out:
                options.update(of_limit)
        return options


# Every engine that has limits accepts these, so a refusal of the user's own figures is never taken for a lack.
_TRIAL_LIMITS = ContainerLimits(memory_mb=256, cpus=0.5, pids=128)


def shown_inside(read: ReadFile) -> dict[str, str]:
    """Each limit as the container's kernel shows it, under version 2 of cgroups or else version 1."""

    def first_of(version_2: str, *version_1: str) -> str:
        text = read(f"{_CGROUP}/{version_2}") or " ".join(read(f"{_CGROUP}/{name}") for name in version_1)
        return " ".join(text.split())

    shown = {
        MEMORY: first_of("memory.max", "memory/memory.limit_in_bytes"),
        CPU: first_of("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"),
        PROCESSES: first_of("pids.max", "pids/pids.max"),
    }
    if re.search(r"^SwapTotal:\s*[1-9]", read("/proc/meminfo"), re.MULTILINE):
        shown[SWAP] = first_of("memory.swap.max", "memory/memory.memsw.limit_in_bytes")
    return shown


def not_enforced(shown: dict[str, str], asked: ContainerLimits) -> list[str]:
    quota, _, period = shown[CPU].partition(" ")
    holds = {
        MEMORY: _is_within(shown[MEMORY], asked.memory_mb * 2**20),
        SWAP: _is_within(shown.get(SWAP, "0"), asked.memory_mb * 2**20),
        # The extra microsecond allows for rounding.
        CPU: period.isdecimal() and _is_within(quota, asked.cpus * int(period) + 1),
        PROCESSES: _is_within(shown[PROCESSES], asked.pids),
    }
    return [name for name in holds if not holds[name]]


def _is_within(limit: str, most: float) -> bool:
    """Where there is no limit, the kernel shows "max", -1 or a huge number."""
    return limit.isdecimal() and int(limit) <= most


class LimitSupport:
    """What has been learnt of one engine's limits. Threads may share it."""

    def __init__(self) -> None:
        self.refused: frozenset[str] = frozenset()  # The engine starts no container that asks for one of these.
        self.unenforced: list[str] = []
        self._has_tried = False
        self._lock = threading.Lock()

    def note_unenforced(self, names: Iterable[str]) -> None:
        with self._lock:
            new = [name for name in names if name not in self.unenforced]
            self.unenforced = [*self.unenforced, *new]
        if new:
            log.warning(f"{unenforced_sentence(new)} Run `traceqa doctor`.")

    def start_within(self, start: Callable[[], None], api: docker.APIClient, image: str) -> None:
        """Start a container. If it is refused, find the limits that the engine lacks, and start it without them."""
        left_out = self.refused
        try:
            start()
        except APIError:
            with self._lock:
                if not self._has_tried:
                    self.refused = _find_refused(api, image)
                    self._has_tried = True
            if self.refused == left_out:
                raise
            start()


def _find_refused(api: docker.APIClient, image: str) -> frozenset[str]:
    everything = {MEMORY, SWAP, CPU, PROCESSES}
    if _starts(api, image, leaving_out=set()) or not _starts(api, image, leaving_out=everything):
        return frozenset()  # The limits are not the cause.
    refused = set(everything)
    for name in (MEMORY, SWAP, CPU, PROCESSES):
        if _starts(api, image, leaving_out=refused - {name}):
            refused.remove(name)
    return frozenset(refused)


def _starts(api: docker.APIClient, image: str, leaving_out: Collection[str]) -> bool:
    name = f"traceqa-trial-{secrets.token_hex(8)}"
    host_config = api.create_host_config(
        network_mode="none",
        read_only=True,
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        **_TRIAL_LIMITS.options(leaving_out),
    )
    try:
        api.create_container(
            image,
            entrypoint=["true"],
            name=name,
            user="65534",
            labels=owner.labels("trial", _TRIAL_SECONDS),
            host_config=host_config,
            use_config_proxy=False,
        )
        api.start(name)
    except APIError:
        return False
    finally:
        owner.remove(api, name)
    return True
