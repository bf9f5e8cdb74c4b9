"""Building tasks on a real engine, and what builds and containers can reach with and without --task-network."""

import secrets
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.replay.support import BASE, load_task, passes_if, write_task
from tests.support import eventually
from traceqa.core.errors import SetupError
from traceqa.core.settings import load_settings
from traceqa.replay.containers import TaskContainers
from traceqa.replay.errors import CannotRun
from traceqa.replay.grading import grade
from traceqa.replay.options import TaskOptions
from traceqa.sandbox.image import image_tag


def provider(**options):
    return TaskContainers(load_settings(), TaskOptions(**options))


def task_with(**parts):
    return load_task(write_task("task", **parts))


@pytest.fixture(scope="module")
def fetch(engine, tmp_path_factory):
    """A command that fetches a page from a server in a container of this module's own."""
    with provider(network=True).start(load_task(write_task(tmp_path_factory.mktemp("server")))) as server:
        server.run("python3 -m http.server 8000 & until : < /dev/tcp/127.0.0.1/8000; do sleep 0.1; done", timeout=60)
        address = server.run("hostname -I").text.split()[0]
        yield f"python3 -c \"import urllib.request as r; r.urlopen('http://{address}:8000', timeout=20)\""


@pytest.fixture
def registry():
    """A registry on loopback that has no image, and lists what it was asked for."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}/image", requests
        server.shutdown()


def test_an_image_is_built_once_for_its_content(engine):
    def build_stamp(**parts):
        with provider().start(task_with(dockerfile="RUN date +%s%N > stamp", **parts)) as container:
            return container.read_file("stamp")

    first = build_stamp()
    assert build_stamp(test="echo other tests") == first
    assert build_stamp(files={"environment/data": "new"}) != first


def test_the_cache_key_changes_with_the_tests_and_the_options(engine):
    keys = [provider().cache_key(task_with()), provider(network=True).cache_key(task_with())]
    assert provider().cache_key(task_with()) == keys[0]
    assert len({*keys, provider().cache_key(task_with(test="true"))}) == 3


def test_the_context_holds_links_as_links_and_nothing_that_is_ignored(engine):
    Path("outside").mkdir()
    Path("outside/secret").write_text("of the host")
    files = {"environment/.dockerignore": "# Not for the agent.\nanswers", "environment/answers/a": "42"}
    folder = write_task("task", dockerfile="COPY . /app/", files=files)
    (folder / "environment/file").symlink_to("../../outside/secret")
    (folder / "environment/folder").symlink_to("../../outside")
    with provider().start(load_task(folder)) as container:
        listed = container.run("find . -mindepth 1 -printf '%P:%y\n' | sort").text
        assert listed.split() == ["Dockerfile:f", "file:l", "folder:l"]
        assert container.read_file("file") is None


def test_an_ignored_folder_takes_its_files_with_it_at_any_depth_and_case_counts(engine):
    names = ["answers/a", "src/deep/answers/b", "answers/format", "Data/input", "data/cache"]
    files = {f"environment/{name}": "42" for name in names}
    files["environment/.dockerignore"] = "**/answers\n!answers/format\ndata\nDockerfile"
    with provider().start(task_with(dockerfile="COPY . /app/", files=files)) as container:
        assert sorted(container.run("find . -type f").text.split()) == ["./Data/input", "./answers/format"]


def test_a_dockerfile_that_is_a_link_out_of_the_task_is_not_read(engine):
    dockerfile = write_task("task") / "environment/Dockerfile"
    dockerfile.rename("outside")
    dockerfile.symlink_to("../../outside")
    with pytest.raises(CannotRun, match="leads out of the task"):
        provider().cache_key(load_task("task"))


def test_the_task_base_stands_in_for_every_stage_and_starts_as_root(engine):
    dockerfile = "FROM golang:1 AS build\nRUN id -un > /made\nFROM python:3\nCOPY --from=build /made /made"
    task = task_with(toml='[environment]\ndocker_image = "acme/prebuilt"', files={"environment/Dockerfile": dockerfile})
    with provider(base=image_tag()).start(task) as container:
        assert container.run("cat /made; id -un; pwd; echo $HOME").text.split() == ["root", "root", "/", "/root"]


def test_the_task_base_stands_in_for_prebuilt_images_which_get_the_tasks_files(engine):
    toml = '[environment]\ndocker_image = "acme/a"\nworkdir = "/srv"\n[verifier.environment]\ndocker_image = "acme/b"'
    task = task_with(toml=toml, test=passes_if("true"), files={"environment/data": "given"})
    Path("task/environment/Dockerfile").unlink()
    with provider(base=BASE).start(task) as container:
        assert container.read_file("/srv/data") == b"given"
        assert grade(container).reward == 1


def test_a_registry_is_asked_only_with_the_network_or_for_the_task_base(engine, registry):
    image, requests = registry
    for parts in (
        {"toml": f'[environment]\ndocker_image = "{image}"'},
        {"dockerfile": f"COPY --from={image} /a /a"},
        {"dockerfile": f"FROM {image}"},
    ):
        with pytest.raises(CannotRun, match=r"--task-network.*--task-base"):
            provider().cache_key(task_with(**parts))
    assert requests == []
    with pytest.raises(CannotRun, match="The pull failed"):
        provider(network=True).cache_key(load_task("task"))
    assert requests
    with pytest.raises(SetupError, match="--task-base names"):
        provider(base=image).cache_key(load_task("task"))
    with pytest.raises(SetupError, match="--task-base takes"):
        provider(base="../containers")


def test_a_failed_build_shows_its_output_and_does_not_blame_the_network(engine):
    with pytest.raises(CannotRun, match=r"code: 3.*oops 42") as failure:
        provider().cache_key(task_with(dockerfile="RUN echo oops $((6 * 7)); exit 3"))
    assert "--task-network" not in str(failure.value)


def test_a_build_is_stopped_at_its_timeout_and_leaves_no_container(engine):
    mark = secrets.token_hex(8)
    task = task_with(dockerfile=f"RUN sleep 600 # {mark}", toml="[environment]\nbuild_timeout_sec = 15")
    with pytest.raises(CannotRun, match="ran for over 15 seconds"):
        provider().cache_key(task)
    with engine.connect() as api:
        eventually(lambda: not any(mark in found["Command"] for found in api.containers(all=True)))


def test_a_build_has_a_network_only_with_the_flag(fetch):
    task = task_with(dockerfile=f"RUN {fetch}")
    assert provider(network=True).cache_key(task)
    with pytest.raises(CannotRun, match=r"--task-network.*unreachable"):
        provider().cache_key(task)


def test_a_build_that_went_on_without_its_download_is_remembered(fetch):
    task = task_with(dockerfile=f"RUN {fetch} || true")
    provider().cache_key(task)
    with provider().start(task) as container:
        assert "--task-network" in grade(container).hindrance


def test_a_solution_that_hides_its_failed_download_is_still_known_to_be_hindered(fetch):
    task = task_with(solution=f"{fetch} 2> /dev/null && echo 42 > answer.txt")
    with provider().start(task) as container:
        assert container.run_solution().text == ""
        result = grade(container)
    assert result.reward == 0
    assert "--task-network" in result.hindrance


def test_a_separate_verifier_has_a_network_only_with_the_flag(fetch):
    task = task_with(test=passes_if(fetch), toml='[verifier]\nenvironment_mode = "separate"')
    with provider().start(task) as container:
        without = grade(container)
    assert without.reward == 0
    assert "--task-network" in without.hindrance and "unreachable" in without.hindrance
    with provider(network=True).start(task) as container:
        with_network = grade(container)
        assert container.run(fetch).exit_code == 0
    assert (with_network.reward, with_network.hindrance) == (1, None)


def test_a_task_that_forbids_the_network_has_none_even_with_the_flag(fetch):
    task = task_with(test=passes_if(fetch), toml='[environment]\nnetwork_mode = "no-network"')
    with provider(network=True).start(task) as container:
        result = grade(container)
    assert (result.reward, result.hindrance) == (0, None)
