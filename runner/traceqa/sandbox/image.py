"""The sandbox's image, built on first use and tagged by its content."""

import fcntl
import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import docker
from docker.errors import APIError

from traceqa.core.errors import SetupError
from traceqa.core.logs import log
from traceqa.core.text import digest, one_line

BOOTSTRAPPED = "traceqa-base:bookworm"  # The base image that is made here when no registry gives one.
_PACKAGES = "ripgrep,jq,python3,procps,ca-certificates"


def image_tag() -> str:
    files = _build_files()
    return f"traceqa-sandbox:{digest(*files.keys(), *files.values())[:12]}"


def has_image(api: docker.APIClient, name: str) -> bool:
    return bool(api.images(name, quiet=True))


def ensure_image(api: docker.APIClient, base: str) -> None:
    """Build the image unless the engine has it."""
    if has_image(api, image_tag()):
        return
    lock_file = Path(tempfile.gettempdir(), f"traceqa-build-{os.getuid()}.lock")
    with lock_file.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Runs and workers that start together build it once.
        if not has_image(api, image_tag()):
            _build(api, ensure_base(api, base))


def ensure_base(api: docker.APIClient, base: str) -> str:
    """Returns the name of the image to build on: the one asked for if it can be had, or else a bootstrapped one."""
    if base != "bootstrap":
        if has_image(api, base):
            return base
        problem = _pull(api, base)
        if not problem:
            return base
        log.debug("No registry gave the base image.", cause=one_line(problem))
    if not has_image(api, BOOTSTRAPPED):
        _bootstrap(api)
    return BOOTSTRAPPED


@cache
def _build_files() -> dict[str, bytes]:
    """The content of each file that the image is built from, by its path."""
    root = Path(__file__).with_name("context")  # A wheel has them here.
    if not root.is_dir():
        root = Path(__file__).parents[3]  # A checkout has them at its top.
    paths = [root / "Dockerfile.sandbox", *sorted(root.glob("sandbox_image/*.py"))]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def _pull(api: docker.APIClient, name: str) -> str | None:
    """Returns what went wrong, if anything did."""
    log.info(f"Pulling {name}, the base of the sandbox's image.")
    try:
        for event in api.pull(name, stream=True, decode=True):
            if "error" in event:
                return str(event["error"])
    except APIError as error:
        return str(error.explanation or error)
    return None


def _bootstrap(api: docker.APIClient) -> None:
    if not shutil.which("mmdebstrap"):
        raise SetupError(
            "No registry gave the sandbox's base image. Install mmdebstrap, and traceqa will make one from Debian's "
            "packages. Or name an image that you can pull as base_image under [sandbox] in traceqa.toml."
        )
    log.info("Making a base image from Debian's packages, with no registry. This takes about a minute, once.")
    with tempfile.TemporaryDirectory() as folder:
        archive = f"{folder}/base.tar"
        _run_mmdebstrap(archive)
        repository, tag = BOOTSTRAPPED.split(":")
        api.import_image_from_file(archive, repository, tag)


def _run_mmdebstrap(archive: str) -> None:
    command = ["mmdebstrap", "--variant=apt", f"--include={_PACKAGES}", "bookworm", archive]
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        for line in process.stdout:
            lines.append(line.strip())
            if line.startswith("I: "):
                log.debug(line.removeprefix("I: "))
    if process.returncode != 0:
        raise SetupError(f"mmdebstrap could not make a base image: {' '.join(lines[-5:])}")


def _build(api: docker.APIClient, base: str) -> None:
    log.info(f"Building the sandbox's image, {image_tag()}.")
    events = api.build(
        fileobj=_build_context(),
        custom_context=True,
        dockerfile="Dockerfile.sandbox",
        tag=image_tag(),
        buildargs={"BASE": base},
        forcerm=True,
        rm=True,
        decode=True,
    )
    lines = []
    error = None
    for event in events:
        line = event.get("stream", "").strip()
        lines.append(line)
        if line.startswith("Step "):
            log.debug(one_line(line, 70))
        error = error or event.get("error")
    if error:
        raise SetupError(f"The sandbox image did not build: {error} {' '.join(lines[-7:])}")


def _build_context() -> io.BytesIO:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in _build_files().items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    archive.seek(0)
    return archive
