"""Getting a workspace's files into a container, by a mount or a copy, and what the container must then see."""

import io
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

import docker
from docker.types import Mount

from traceqa.core.mount import MOUNT
from traceqa.sandbox import owner
from traceqa.sandbox.image import image_tag

MountOptions = dict[str, Any]  # Arguments for docker-py's `create_host_config`.


def survey(files: Mapping[str, bytes]) -> bytes:
    """What `survey` in sandbox_image/serve.py answers for a folder that holds exactly these files."""
    total_bytes = 0
    checksum = 0
    for name, content in files.items():
        total_bytes += len(content)
        checksum += zlib.crc32(content, zlib.crc32(_encoded(name)))
    return b"%d %d %d" % (len(files), total_bytes, checksum)


def _encoded(name: str) -> bytes:
    return str(PurePosixPath(name)).encode(errors="surrogateescape")


def mounted(folder: Path, engine_info: Mapping[str, Any]) -> MountOptions:
    if any("selinux" in option for option in engine_info.get("SecurityOptions") or []):
        # Only this form can relabel the files for SELinux.
        return {"binds": {str(folder): {"bind": MOUNT, "mode": "ro,z"}}}
    # With the other form, Docker would make a missing folder on its own machine.
    return {"mounts": [Mount(MOUNT, str(folder), type="bind", read_only=True)]}


@contextmanager
def copied(
    api: docker.APIClient, files: Mapping[str, bytes], name: str, labels: dict[str, str]
) -> Iterator[MountOptions]:
    """A volume with the files. It stays for as long as a container that was made in the block, and goes with it.

    An engine will not copy into a read-only container, so the files go to one of this name, which is never started.
    """
    try:
        host_config = api.create_host_config(network_mode="none")
        api.create_container(
            image_tag(),
            ["true"],
            name=name,
            labels=labels,
            volumes=[MOUNT],
            host_config=host_config,
            use_config_proxy=False,
        )
        with tempfile.TemporaryFile() as archive:
            _write_archive(files, archive)
            api.put_archive(name, MOUNT, archive)
        yield {"volumes_from": [f"{name}:ro"]}
    finally:
        owner.remove(api, name)


def _write_archive(files: Mapping[str, bytes], archive: IO[bytes]) -> None:
    """Everything belongs to root, since a rootless engine may have no id for the host's user."""
    folders = {str(folder) for name in files for folder in PurePosixPath(name).parents[:-1]}
    with tarfile.open(fileobj=archive, mode="w", encoding="utf-8") as tar:
        for folder in sorted(folders):
            member = _member(folder, 0o755)
            member.type = tarfile.DIRTYPE
            tar.addfile(member)
        for name, content in files.items():
            member = _member(name, 0o644)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    archive.seek(0)


def _member(name: str, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.mode = mode
    member.mtime = int(time.time())
    return member
