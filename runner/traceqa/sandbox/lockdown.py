"""Confirming the lockdown from inside a container, by reading its state. Nothing here tries to break out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from traceqa.core.mount import MOUNT
from traceqa.core.settings import SandboxSettings
from traceqa.sandbox.limits import CPU, MEMORY, PROCESSES, SWAP, ContainerLimits, not_enforced, shown_inside
from traceqa.sandbox.sandbox import OUTPUT_BYTES, Sandbox

_TOOLS = ("bash", "rg", "jq", "python3", "sort")
_CONTAINER_VARIABLES = {"PATH", "HOSTNAME", "HOME", "LANG", "PWD", "SHLVL", "_", "container", "TERM"}
# Some kernels put these unconfigured devices in every network namespace.
_TUNNEL_DEVICES = {"tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"}
_SIGCHLD_MASK = 1 << 16
_LIMIT_NAMES = {MEMORY: "memory limit", SWAP: "swap limit", CPU: "CPU limit", PROCESSES: "process limit"}
_NOT_ENFORCED = "not enforced, and runs will say so. A rootless engine needs cgroup v2, with its controllers delegated"
_WRITABLE_MOUNTS = """awk '$4 ~ /^rw/ { print $2 }' /proc/self/mounts | grep -Ev '^/(proc|dev/mqueue)' | sort -u |
    while read -r path; do if [ -d "$path" ] && [ -w "$path" ]; then echo "$path"; fi; done"""


class Diagnostic(NamedTuple):
    """One line of `traceqa doctor`: what was looked at, whether it is in order, and what was seen."""

    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class _Probe:
    """A command that shows one part of the lockdown, and a test of its output."""

    name: str
    command: str
    accepts: Callable[[str], bool]


def inspect_lockdown(sandbox: Sandbox, limits: SandboxSettings) -> Iterator[Diagnostic]:
    for probe in _probes():
        words = sandbox.run("bash", "-c", probe.command).text.split()
        output = " ".join(words)
        yield Diagnostic(probe.name, probe.accepts(output), output or "nothing to read")
    yield from _inspect_limits(sandbox, ContainerLimits(limits.memory_mb, limits.cpus, limits.pids))


def _inspect_limits(sandbox: Sandbox, asked: ContainerLimits) -> Iterator[Diagnostic]:
    def read(path: str) -> str:
        result = sandbox.read_bytes(path, OUTPUT_BYTES)
        return result.text if result.exit_code == 0 else ""

    shown = shown_inside(read)
    unenforced = not_enforced(shown, asked)
    for limit, text in shown.items():
        if limit in unenforced:
            yield Diagnostic(_LIMIT_NAMES[limit], ok=False, detail=_NOT_ENFORCED)
        else:
            yield Diagnostic(_LIMIT_NAMES[limit], ok=True, detail=text)


def _probes() -> list[_Probe]:
    return [
        _Probe("tools", f"type -P {' '.join(_TOOLS)}", lambda paths: len(paths.split()) == len(_TOOLS)),
        _Probe("no network", "sed -n 's/:.*//p' /proc/net/dev; tail -n +2 /proc/net/route", _has_only_loopback),
        _Probe("read-only root", _show_mount("/"), _is_read_only),
        _Probe("read-only workspace", _show_mount(MOUNT), _is_read_only),
        _Probe("small /tmp", _show_mount("/tmp"), lambda mount: mount.startswith("tmpfs") and "size=65536k" in mount),
        _Probe("nothing else writable", _WRITABLE_MOUNTS, lambda paths: paths == "/tmp"),
        _Probe("not root", "id -u", lambda user: user.isdigit() and user != "0"),
        _Probe("no capabilities", _show_status("CapBnd"), lambda mask: set(mask) == {"0"}),
        _Probe("no new privileges", _show_status("NoNewPrivs"), lambda flag: flag == "1"),
        _Probe("init process", "ps -o comm= -o ignored= -p 1", _reaps_orphans),
        _Probe("expires by itself", "ps -o args= -U 65533 | grep '^sleep'", _is_timer),
        _Probe("no host environment", "compgen -e", _has_only_container_variables),
        _Probe("no engine socket", "grep -c '\\.sock' /proc/self/mounts", lambda sockets: sockets == "0"),
    ]


def _show_status(field: str) -> str:
    return f"sed -n 's/^{field}:\\s*//p' /proc/self/status"


def _show_mount(path: str) -> str:
    """The type and options of the last mount at the path, which is the one in effect."""
    return f"""awk '$2 == "{path}" {{ last = $3 "," $4 }} END {{ print last }}' /proc/self/mounts | cut -c -100"""


def _has_only_loopback(devices_and_routes: str) -> bool:
    return set(devices_and_routes.split()) - _TUNNEL_DEVICES == {"lo"}


def _is_read_only(mount: str) -> bool:
    return "ro" in mount.split(",")


def _reaps_orphans(program_and_ignored_signals: str) -> bool:
    program, _, ignored = program_and_ignored_signals.partition(" ")
    if program == "sleep":
        return bool(int(ignored or "0", 16) & _SIGCHLD_MASK)
    return "init" in program or "tini" in program


def _is_timer(command_line: str) -> bool:
    program, _, seconds = command_line.partition(" ")
    return program == "sleep" and seconds.isdigit()


def _has_only_container_variables(names: str) -> bool:
    return bool(names) and set(names.split()) <= _CONTAINER_VARIABLES
