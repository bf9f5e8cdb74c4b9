"""Creating and starting a locked-down container for a task."""

import math
from dataclasses import dataclass
from typing import Any

import docker
from docker.types import LogConfig

from traceqa.replay.errors import CannotRun
from traceqa.replay.task_config import EnvironmentTable, variables_of
from traceqa.sandbox import owner
from traceqa.sandbox.engine import Engine, added_proxy
from traceqa.sandbox.limits import ContainerLimits

SCRATCH = "/dev/traceqa"  # Holds the output of commands. It is small, so it bounds them.
SCRATCH_MB = 32
VERIFIER_LOGS = "/logs/verifier"
MAX_PROCESSES = 1024
_MOST_MEMORY_MB = 8192
_LEAST_MEMORY_MB = 64
_MOST_CPUS = 4
_HOSTNAME = "task"
# The engine's defaults, less raw sockets and device nodes. Root needs these to own files, change user and install.
CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "SETPCAP", "SETFCAP"),
    *("NET_BIND_SERVICE", "SYS_CHROOT", "AUDIT_WRITE"),
)
# The timer is process 1, which nothing in the container can kill or stop, and it needs no program but bash.
# Its first argument is the lifetime. Any others are the image's entrypoint.
_TIMER = f"""
if (( $# > 1 )); then {{ "${{@:2}}"; echo $? > {SCRATCH}/ended; }} & fi
trap '' HUP INT QUIT TERM USR1 USR2 PIPE
exec 3<> <(:)
SECONDS=0
while (( SECONDS < $1 )); do read -t $(( $1 - SECONDS )) -u 3; done
"""
_ENTRYPOINT_COMMAND = ["sh", "-c", f": > {SCRATCH}/ready; exec sleep infinity"]


@dataclass(frozen=True)
class Launch:
    """What differs from one task container to the next."""

    name: str
    run_id: str
    image_id: str
    image_config: dict[str, Any]
    table: EnvironmentTable
    network: bool
    lifetime_seconds: float


def most_memory_mb(engine: Engine) -> int:
    return min(_MOST_MEMORY_MB, int(engine.info["MemTotal"]) // 2**20 // 2)


def memory_mb(engine: Engine, table: EnvironmentTable) -> int:
    most = most_memory_mb(engine)
    return max(_LEAST_MEMORY_MB, min(table.memory_mb or most, most))


def limits_of(engine: Engine, table: EnvironmentTable) -> ContainerLimits:
    most_cpus = min(_MOST_CPUS, engine.info.get("NCPU") or 1)
    cpus = max(0.1, min(table.cpus or most_cpus, most_cpus))
    return ContainerLimits(memory_mb(engine, table), cpus, MAX_PROCESSES)


def start_task_container(engine: Engine, api: docker.APIClient, launch: Launch) -> None:
    """The caller removes the container by its name, whether or not this succeeds."""
    engine.support.start_within(lambda: _create_and_start(engine, api, launch), api, launch.image_id)


def _create_and_start(engine: Engine, api: docker.APIClient, launch: Launch) -> None:
    owner.remove(api, launch.name)  # An earlier try may have left a container that did not start.
    arguments = [str(math.ceil(launch.lifetime_seconds))]
    entrypoint = launch.image_config.get("Entrypoint")
    if entrypoint:
        arguments += [*entrypoint, *_ENTRYPOINT_COMMAND]
    variables = variables_of(launch.table.env)
    api.create_container(
        launch.image_id,
        arguments,
        entrypoint=["bash", "-p", "-c", _TIMER, "timer"],
        name=launch.name,
        hostname=_HOSTNAME,
        environment=variables,
        labels=owner.labels(launch.run_id, launch.lifetime_seconds),
        host_config=_host_config(engine, api, launch),
        stop_signal=owner.STOP_SIGNAL,
        healthcheck={"Test": ["NONE"]},  # It is run once, before the first command.
        use_config_proxy=False,  # The proxies in the user's Docker config may hold passwords.
    )
    expected = [*(launch.image_config.get("Env") or []), *(f"{name}={value}" for name, value in variables.items())]
    proxy = added_proxy(api, launch.name, expected)
    if proxy:
        raise CannotRun(f"The engine gives every container the host's {proxy}. Turn that off to run tasks.")
    api.start(launch.name)


def _host_config(engine: Engine, api: docker.APIClient, launch: Launch) -> Any:
    return api.create_host_config(
        network_mode="bridge" if launch.network else "none",
        extra_hosts={_HOSTNAME: "127.0.0.1"},  # Programs look up their own host's name, which must need no network.
        tmpfs={
            SCRATCH: f"rw,nosuid,nodev,noexec,size={SCRATCH_MB}m,mode=1777",
            # In Harbor too this is a mount, which starts empty and cannot be replaced.
            VERIFIER_LOGS: "rw,nosuid,nodev,exec,size=256m,mode=777",
        },
        cap_drop=["ALL"],
        cap_add=list(CAPABILITIES),
        security_opt=["no-new-privileges"],
        ipc_mode="private",
        init=False,
        auto_remove=True,
        runtime=engine.limits.runtime,
        log_config=LogConfig(type="none"),
        **limits_of(engine, launch.table).options(leaving_out=engine.support.refused),
    )
