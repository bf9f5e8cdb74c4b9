"""What every Sandbox does. The in-process one may stand in for Docker's only as far as these tests go."""

import threading
from pathlib import Path

import pytest

from tests.in_process_sandbox import InProcessProvider
from tests.support import conversation, trace_of
from traceqa.core.settings import load_settings
from traceqa.sandbox.provider import DockerProvider
from traceqa.sandbox.sandbox import OUTPUT_BYTES
from traceqa.workspace.prepare import prepare

RG = ("rg", "--no-config", "--hidden", "--no-ignore", "--sort=path")
SEARCH = (*RG, "--with-filename", "--line-number", "--text")
PROMPT = "First line\nSecond café\nThird line\n" + "x" * 100 + " needle"


class Contract:
    """A subclass supplies the fixture `provider`."""

    @pytest.fixture
    def workspace(self):
        return prepare(trace_of(conversation(prompt=PROMPT)), Path("files").absolute(), load_settings())

    @pytest.fixture
    def new_sandbox(self, provider, workspace):
        provider.sweep()
        provider.prepare()
        yield lambda: provider.sandbox(workspace, "test", 120, threading.Event())
        provider.close()

    @pytest.fixture
    def sandbox(self, new_sandbox):
        with new_sandbox() as sandbox:
            sandbox.wait_until_ready()
            yield sandbox

    def test_a_command_gives_its_output_and_exit_code(self, sandbox):
        result = sandbox.run("bash", "-c", "echo one two; false")
        assert (result.text, result.exit_code, result.problem) == ("one two\n", 1, None)
        assert sandbox.run("bash", "-c", "jq .full_marks metadata.json").text in ("1\n", "1.0\n")

    def test_long_output_keeps_its_start_and_its_end(self, sandbox):
        result = sandbox.run("seq", "20000")
        assert result.text.startswith("1\n2\n") and result.text.endswith("\n20000\n")
        assert "bytes of output cut" in result.text and len(result.output) < OUTPUT_BYTES + 100

    def test_commands_see_the_workspace(self, sandbox, workspace):
        steps = sorted((workspace.files.folder / "steps").iterdir())
        assert sandbox.run("ls", "steps").text.split() == [step.name for step in steps]
        assert sandbox.run("bash", "-c", "cat steps/*").output == b"".join(step.read_bytes() for step in steps)

    def test_lines_are_numbered_and_say_where_to_go_on(self, sandbox):
        result = sandbox.read_lines("/workspace/prompt.txt", first_line=2, line_count=2, first_column=8)
        assert result.text == "2\tcafé\n3\tThird line\n[... cut: the file has 4 lines, go on with offset=4 ...]"

    def test_a_file_comes_whole_or_not_at_all(self, sandbox, workspace):
        content = (workspace.files.folder / "prompt.txt").read_bytes()
        assert sandbox.read_bytes("prompt.txt", len(content)).output == content
        assert sandbox.read_bytes("prompt.txt", len(content) - 1).exit_code == 1

    def test_a_listing_shows_folders_and_sizes(self, sandbox, workspace):
        size = (workspace.files.folder / "prompt.txt").stat().st_size
        assert {"steps/", f"prompt.txt  ({size} bytes)"} <= set(sandbox.list_folder(".").text.splitlines())

    def test_a_wrong_path_is_a_result_and_the_host_is_out_of_reach(self, sandbox):
        on_host = Path("private.txt").absolute()
        on_host.write_text("private")
        for path in ("absent", "../private.txt", str(on_host)):
            for result in (sandbox.read_bytes(path, 99), sandbox.read_lines(path, 1, 1, 1), sandbox.list_folder(path)):
                assert (result.text, result.exit_code) == (f"{path}: No such file or directory", 1)
        assert sandbox.read_bytes("steps", 99).text == "steps: Is a directory"

    def test_searches(self, sandbox):
        def search(*arguments):
            result = sandbox.run(*SEARCH, *arguments)
            return result.text, result.exit_code

        assert search("--ignore-case", "--regexp=^second", "--", "prompt.txt") == ("prompt.txt:2:Second café\n", 0)
        assert search("--glob=prompt.*", "--regexp=Third") == ("prompt.txt:3:Third line\n", 0)
        assert search("--glob=!*.txt", "--glob=!trajectory.json", "--regexp=needle") == ("", 1)
        assert search("--glob=*.absent", "--regexp=Third")[1] == 2
        with_context = search("--context=1", "--regexp=First", "--", "prompt.txt")
        assert with_context == ("prompt.txt:1:First line\nprompt.txt-2-Second café\n", 0)
        assert search("--regexp=(")[1] == search("--regexp=a", "--", "absent")[1] == 2
        long_line = search("--max-columns=4", "--max-columns-preview", "--regexp=needle", "--", "prompt.txt")
        assert long_line == ("prompt.txt:4:xxxx [... omitted end of long line]\n", 0)
        match = search("--only-matching", "--regexp=(?-u:.){0,2}needle", "--", "prompt.txt")
        assert match == ("prompt.txt:4:x needle\n", 0)
        assert sandbox.run(*RG, "--files", "--glob=**/0001.*").text == "steps/0001.txt\n"

    def test_only_tmp_is_writable_and_each_sandbox_has_its_own(self, sandbox, new_sandbox, workspace):
        assert sandbox.run("touch", "/workspace/mark").exit_code == 1 and not (workspace.files.folder / "mark").exists()
        assert sandbox.run("bash", "-c", "touch /tmp/mark; ls /tmp").text == "mark\n"
        with new_sandbox() as other:
            assert other.run("ls", "/tmp").text == ""


class TestInProcessSandbox(Contract):
    @pytest.fixture
    def provider(self):
        return InProcessProvider(load_settings())


class TestDockerSandbox(Contract):
    @pytest.fixture
    def provider(self, engine):
        return DockerProvider(load_settings())
