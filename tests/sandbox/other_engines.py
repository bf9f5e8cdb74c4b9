"""Starting real engines beside the machine's own: Podman, a rootless Docker, and an sshd in front of Docker."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import docker
import pytest

from tests.real_servers import bare_environment, free_port
from tests.support import eventually
from traceqa.sandbox.image import BOOTSTRAPPED, ensure_base

_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NOBODY = 65534
# Podman's own defaults are above the hard limits of many machines, on which it could then start nothing.
_PODMAN_SETTINGS = '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n'
_ROOTLESS_DOCKER = (
    "rm -f /run/docker /run/containerd /run/xtables.lock; "
    "exec dockerd --rootless --bridge=none --iptables=false --ip-forward=false --ip-masq=false"
)
# The ids that `nobody` may use are granted only inside a mount namespace, so the machine's files stay as they are.
_AS_NOBODY = (
    "mount --bind ids /etc/subuid && mount --bind ids /etc/subgid && "
    f'exec setpriv --reuid {_NOBODY} --regid {_NOBODY} --clear-groups "$@"'
)


def _program(name):
    path = shutil.which(name, path=_PATH)
    if not path:
        pytest.skip(f"TESTS WITH A REAL {name.upper()} DID NOT RUN. `scripts/test --servers` installs it.")
    return path


@contextmanager
def _short_folder():
    """A socket's path can have only about 100 bytes, and another user cannot enter pytest's own folders."""
    folder = Path(tempfile.mkdtemp(prefix="engine-", dir="/tmp"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _listening(command, folder, family, address, **variables):
    log = folder / "server.log"
    environment = bare_environment(folder, PATH=_PATH, **variables)
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )

    def listens():
        assert process.poll() is None, log.read_text()
        with socket.socket(family) as probe:
            return probe.connect_ex(address) == 0

    try:
        eventually(listens)
        yield
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _copy_base(engine, url):
    """The sandbox's image is then built by the other engine itself."""
    with engine.connect() as source, docker.APIClient(url, timeout=300) as target:
        ensure_base(source, "bootstrap")
        events = list(target.load_image(source.get_image(BOOTSTRAPPED)))
    assert not any("error" in event for event in events), events


@contextmanager
def podman(engine):
    with _short_folder() as folder:
        (folder / "containers.conf").write_text(_PODMAN_SETTINGS)
        command = [_program("podman"), f"--root={folder}/root", f"--runroot={folder}/run", f"--tmpdir={folder}/tmp"]
        command += ["--cgroup-manager=cgroupfs", "--events-backend=file"]
        path = f"{folder}/podman.sock"
        service = [*command, "system", "service", "--time=0", f"unix://{path}"]
        with _listening(service, folder, socket.AF_UNIX, path, CONTAINERS_CONF=f"{folder}/containers.conf"):
            _copy_base(engine, f"unix://{path}")
            yield f"unix://{path}"
        # Podman leaves its storage mounted on itself.
        subprocess.run(["umount", f"{folder}/root/overlay"], capture_output=True, check=False)


@contextmanager
def rootless_docker(engine):
    """It has no cgroups, as it is started without systemd."""
    with _short_folder() as folder:
        command = [_program("rootlesskit"), "--copy-up=/etc", "--copy-up=/run", "sh", "-c", _ROOTLESS_DOCKER]
        if os.getuid() == 0:
            (folder / "ids").write_text("nobody:1000000:65536\n")
            os.chown(folder, _NOBODY, _NOBODY)
            command = ["unshare", "--mount", "sh", "-c", _AS_NOBODY, "sh", *command]
        path = f"{folder}/docker.sock"
        with _listening(command, folder, socket.AF_UNIX, path, XDG_RUNTIME_DIR=str(folder)):
            _copy_base(engine, f"unix://{path}")
            yield f"unix://{path}"


@contextmanager
def over_ssh(engine):
    """Yields the address, and a folder for PATH whose `ssh` is the real one with a configuration of its own."""
    with _short_folder() as folder:
        for key in ("host", "user"):
            subprocess.run([_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        port = free_port()
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nStrictModes no\nUsePAM yes\nPidFile none\n"
            f"SetEnv HOME={folder}\n"
        )
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known_hosts\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        (folder / "bin").mkdir()
        (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {_program("ssh")} -F {folder}/ssh_config "$@"\n')
        (folder / "bin/ssh").chmod(0o755)
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # sshd needs it, and only its service would make it.
        command = [_program("sshd"), "-D", "-e", "-f", folder / "sshd_config"]
        with _listening(command, folder, socket.AF_INET, ("127.0.0.1", port)):
            yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}{engine.endpoint.removeprefix('unix://')}", folder / "bin"
