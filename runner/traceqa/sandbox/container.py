"""Starting a locked-down container with a workspace in it."""

import math
from dataclasses import dataclass

import docker
from docker.types import LogConfig

from traceqa.core.errors import SetupError
from traceqa.sandbox import owner
from traceqa.sandbox.delivery import MountOptions
from traceqa.sandbox.engine import Engine, added_proxy
from traceqa.sandbox.image import image_tag

# A container's main process sleeps for its lifetime. Commands run as another user, so they cannot stop that timer.
COMMAND_USER = "65534:65534"
TIMER_USER = "65533:65533"
_TMPFS = {"/tmp": "rw,nosuid,nodev,noexec,size=64m,mode=1777"}
# Podman would mount each of these in a read-only container, writable and with no limit on its size.
_PODMAN_TMPFS = dict.fromkeys(["/var/tmp", "/run"], "ro,nosuid,nodev,noexec,size=1m,mode=755")


@dataclass(frozen=True)
class ContainerSpec:
    """What differs from one container to the next."""

    name: str
    mount: MountOptions
    run_id: str
    lifetime_seconds: float


def start_container(engine: Engine, api: docker.APIClient, spec: ContainerSpec) -> None:
    """The caller removes the container by its name, whether or not this succeeds."""
    host_config = api.create_host_config(
        network_mode="none",
        read_only=True,
        tmpfs=_TMPFS | _PODMAN_TMPFS if engine.is_podman else _TMPFS,
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        ipc_mode="none",
        init=not engine.is_podman,
        auto_remove=True,
        runtime=engine.limits.runtime,
        log_config=LogConfig(type="none"),
        **engine.sandbox_limits.options(leaving_out=engine.support.refused),
        **spec.mount,
    )
    api.create_container(
        image_tag(),
        _timer(engine, spec.lifetime_seconds),
        name=spec.name,
        user=TIMER_USER,
        labels=owner.labels(spec.run_id, spec.lifetime_seconds),
        host_config=host_config,
        stop_signal=owner.STOP_SIGNAL,
        network_disabled=True,  # It still gets a network namespace of its own, and starts in half the time.
        use_config_proxy=False,  # The proxies in the user's Docker config may hold passwords.
    )
    if engine.is_podman:
        _refuse_added_proxies(api, spec.name)
    api.start(spec.name)


def _timer(engine: Engine, seconds: float) -> list[str]:
    command = ["sleep", str(math.ceil(seconds))]
    if engine.is_podman:
        # Podman's init is a package that is often missing. The kernel reaps the orphans of one that ignores SIGCHLD.
        return ["env", "--ignore-signal=CHLD", *command]
    return command


def _refuse_added_proxies(api: docker.APIClient, container: str) -> None:
    of_image = api.inspect_image(image_tag())["Config"].get("Env") or []  # type: ignore[no-untyped-call]
    proxy = added_proxy(api, container, of_image)
    if proxy:
        raise SetupError(f"The engine gives every container its {proxy}. Set http_proxy = false in containers.conf.")
