"""The files that the agent wrote, as the workspace rebuilds them."""

import pytest

from tests.workspace.file_calls import CODEX_PATCH, DIFF, START, bash, call, edit, file_a, texts, traced, write
from traceqa.agents.schema import Quote
from traceqa.analysis.evidence import check_quote
from traceqa.core.settings import load_settings
from traceqa.core.trace import Call, Step
from traceqa.workspace.group import Member, gather
from traceqa.workspace.prepare import prepare
from traceqa.workspace.rebuilt import rebuild_files


@pytest.fixture
def prepared(tmp_path):
    return lambda *pairs, **settings: prepare(traced(*pairs), tmp_path / "w" / "files", load_settings(**settings))


EDITS = [{"old_string": "two", "new_string": "II"}, {"old_string": "II", "new_string": "2"}]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Edit", {"file_path": "/app/a.py", "old_string": "two", "new_string": "2"}),
        ("MultiEdit", {"file_path": "/app/a.py", "edits": EDITS}),
        ("replace", {"file_path": "a.py", "old_string": "two", "new_string": "2", "instruction": "Use digits."}),
        ("write_file", {"file_path": "a.py", "content": "one\n2\nthree\n"}),
        ("file_editor", {"command": "str_replace", "path": "/app/a.py", "old_str": "two", "new_str": "2"}),
        ("str_replace_editor", {"command": "create", "path": "/app/a.py", "file_text": "one\n2\nthree\n"}),
        ("action", {"command": "str_replace_editor str_replace /app/a.py --old_str 'two' --new_str '2'"}),
        ("action", {"command": "edit 2:2\n2\nend_of_edit\n"}),
        ("apply_patch", CODEX_PATCH),
        ("apply_patch", {"input": CODEX_PATCH}),
        ("apply_patch", {"operation": {"type": "update_file", "path": "a.py", "diff": "@@\n-two\n+2"}}),
        ("shell", {"command": ["apply_patch", CODEX_PATCH]}),
        ("shell", {"command": ["bash", "-lc", f"apply_patch <<'EOF'\n{CODEX_PATCH}\nEOF"], "workdir": "/app"}),
        ("exec_command", {"cmd": f"git apply <<'EOF'\n{DIFF}EOF"}),
        ("bash", {"command": f"cat > /tmp/fix.diff <<'EOF'\n{DIFF}EOF\npatch -p1 < /tmp/fix.diff"}),
        ("bash_command", {"keystrokes": "cat > a.py <<'EOF'\none\n2\nthree\nEOF\n"}),
        ("terminal", {"keystrokes": repr(["printf 'one\\n2\\nthree\\n' > a.py", "Enter"])}),
    ],
)
def test_each_kind_of_tool_changes_the_file(tool, arguments):
    file = file_a(START, call(tool, arguments, "[File: /app/a.py (3 lines total)]"))
    assert (file.path, file.text, file.steps, file.doubt) == ("files/app/a.py", "one\n2\nthree\n", (2, 4), None)


def test_insertions_and_replacing_all():
    insert = call("file_editor", {"command": "insert", "path": "a.py", "insert_line": 1, "new_str": "half"})
    assert file_a(START, insert, edit("a.py", "e", "E", replace_all=True)).text == "onE\nhalf\ntwo\nthrEE\n"


def test_a_codex_patch_adds_moves_and_deletes():
    patch = "*** Begin Patch\n*** Add File: n.py\n+new\n*** Update File: a.py\n*** Move to: b.py\n@@\n-two\n+2\n"
    pairs = [START, write("c.py", "c"), call("apply_patch", f"{patch}*** Delete File: c.py\n*** End Patch")]
    assert [(file.path, file.text, file.doubt) for file in rebuild_files(traced(*pairs))] == [
        ("files/app/n.py", "new\n", None),
        ("files/app/b.py", "one\n2\nthree\n", None),
        ("files/app/c.py", "c", "step 6 deleted it"),
    ]


def test_a_here_document_typed_over_several_calls():
    calls = [Call("bash_command", {"keystrokes": keys}) for keys in ("cat > a.py <<'E'\n", "x = 1\n", "E", "Enter")]
    pair = [Step("agent", calls=calls), Step("tool", "root@box:/srv# cat > a.py <<'E'")]
    assert texts(pair, cwd=None) == {"files/srv/a.py": "x = 1\n"}


@pytest.mark.parametrize(
    "pair",
    [
        edit("a.py", "two", "2", "No.", True),
        edit("a.py", "two", "2", "ERROR:\nNo replacement was performed."),
        write("a.py", "2", "EXIT CODE: 1\n\nSTDERR: disk full"),
        bash("echo 2 > a.py; ls", "bash: a.py: Permission denied"),
        bash("cd nowhere && echo 2 > /app/a.py", "bash: line 1: cd: nowhere: No such file or directory"),
        bash("echo 2 > a.py; ls", "The user doesn't want to proceed with this tool use.", True),
        bash(f"git apply <<'E'\n{DIFF}E", "error: patch failed: a.py:1"),
        bash(f"git apply --check <<'E'\n{DIFF}E"),
        bash("echo 'echo 2 > a.py' # > a.py"),
        bash("git commit -m \"$(cat <<'E'\n1) echo 2 > a.py\nE\n)\""),
        bash("python a.py && pytest a.py; sed -n 1p a.py | grep -i one; git diff; cp a.py b.py"),
        write("a.py", "2", branch="earlier_attempt"),
    ],
)
def test_what_failed_or_only_read_leaves_the_file_certain(pair):
    file = file_a(START, pair)
    assert (file.text, file.steps, file.doubt) == ("one\ntwo\nthree\n", (2,), None)


def test_a_write_counts_although_a_later_command_fails():
    assert file_a(bash("cat > a.py <<'E'\nx\nE\npython a.py", "Exit code 1\nNameError", True)).text == "x\n"


@pytest.mark.parametrize("fields", [{"branch": "abandoned"}, {"actor": "user"}, {"actor": "grader"}])
def test_writes_that_are_not_the_agents_last_word_are_left_out(fields):
    (file,) = rebuild_files(traced(START, write("a.py", "2", **fields), write("b.py", "2", **fields)))
    assert file.text == "one\ntwo\nthree\n"
    assert file.doubt.startswith("step 4 changed it, and")


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("sed -i s/two/2/ a.py", "ran sed on it"),
        ("perl -pi -e s/two/2/ *.py", "ran perl on it"),
        ('for f in a b; do sed -i s/two/2/ "$f.py"; done', "ran sed on it"),
        ("find . -name '*.py' -exec sed -i s/two/2/ {} +", "ran find"),
        ("black .", "ran black on it"),
        ("vim a.py", "ran vim on it"),
        ("git checkout -- a.py", "ran git checkout on it"),
        ("git reset --hard", "ran git reset"),
        ("git apply theirs.diff", "applied a patch"),
        ("python generate.py > a.py", "sent a command's output to it"),
        ("{ echo 1; echo 2; } > a.py", "sent a command's output to it"),
        ("python - <<'E'\nopen('a.py', 'w').write('2')\nE", "ran a script"),
        ("echo 'sed -i s/two/2/ a.py' > fix.sh; bash fix.sh", "ran a script"),
        ("cat > a.py <<E\n$HOME\nE", "shell expansions"),
        ("cat > a.py <<'E'\nx", "never ends"),
        ("grep -q 2 a.py || echo 2 >> a.py", "under a condition"),
        ("cp other.py a.py", "over it"),
        ("mv /app /old", "moved it"),
        ("rm -rf /app", "deleted it"),
    ],
)
def test_a_file_that_may_have_changed_in_other_ways_says_so(command, why):
    file = file_a(START, bash(command))
    assert file.doubt.startswith("step 4 ") and why in file.doubt
    assert file_a(START, bash(command), START).doubt is None


def test_an_edit_that_does_not_fit_or_has_no_result_is_a_doubt():
    assert "does not fit" in file_a(START, edit("a.py", "four", "4")).doubt
    assert "no result" in file_a(START[:1]).doubt


def test_without_the_original_only_the_new_passages_are_kept():
    file = file_a(edit("a.py", "two", "II"), edit("a.py", "II", "2"), edit("a.py", "nine", "9"))
    assert file.path == "files/app/a.py.partial" and "original is unknown" in file.doubt
    assert [line for line in file.text.splitlines() if "does not show" not in line] == ["2", "9"]


@pytest.mark.parametrize(
    "view",
    [
        call("Read", {"file_path": "/app/a.py"}, "     1→one\n     2→two\n     3→three\n\n<system-reminder>"),
        bash("cat a.py", "<returncode>0</returncode>\n<output>\none\ntwo\nthree\n</output>"),
    ],
)
def test_an_original_that_the_agent_read_whole_is_used(view):
    file = file_a(view, edit("a.py", "two", "2"))
    assert (file.path, file.text) == ("files/app/a.py", "one\n2\nthree\n")
    assert file.doubt.startswith("step 2 showed the original")


def test_relative_paths_follow_the_working_directory():
    moves = [bash("cd src; (cd deep && echo 1 > a); echo 2 > b"), bash("echo 3 > ../c")]
    elsewhere = call("exec_command", {"cmd": "cd x; echo 4 > d", "workdir": "/srv"})
    paths = texts(*moves, elsewhere, bash("echo 5 > e"))
    expected = ["app/c", "app/src/b", "app/src/deep/a", "app/src/e", "srv/x/d"]
    assert sorted(paths) == [f"files/{path}" for path in expected]
    fresh_shells = [call("bash", {"command": "cd src && echo 1 > a"}, "<returncode>0</returncode>")] * 2
    assert list(texts(*fresh_shells)) == ["files/app/src/a"]


def test_the_last_code_in_a_chat_is_the_submission():
    first, last = "```python\nx = 1\n```", "Try:\n````python\nx = '''\n```\n'''\n````\nand\n```\nrun(x"
    steps = [Step("agent", first), Step("user", "```python\nx = 3\n```"), Step("agent", last), Step("agent", "Bye.")]
    assert [(file.path, file.text, file.doubt is None) for file in rebuild_files(traced(steps))] == [
        ("files/reply/step_0004.py", "x = '''\n```\n'''\n", True),
        ("files/reply/step_0004_2.txt", "run(x\n", False),
    ]


def test_no_path_leads_outside_or_takes_the_place_of_another(prepared, tmp_path):
    paths = [
        "../../../x",
        "/etc/x",
        "/a\0b",
        "/" + "n" * 5000,
        "/d" * 3000,
        "/f",
        "/f/g",
        "/F",
        "/D/x",
        "/",
        "C:\\x\\y",
    ]
    paths += ["/.git/config", "/.ignore", "/a b", "/a_b", "/new\nline", "/\ud800", "../../steps/0002.txt"]
    workspace = prepared(*(write(path, f"text {number}") for number, path in enumerate(paths)))
    rebuilt = [path for path in (workspace.files.folder / "files").rglob("*") if path.is_file()]
    assert sorted(path.read_text() for path in rebuilt) == sorted(f"text {number}" for number in range(len(paths)))
    names = [
        str(path.relative_to(workspace.files.folder)).lower() for path in (workspace.files.folder / "files").rglob("*")
    ]
    assert len(set(names)) == len(names) and not any("/." in name for name in names)
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == workspace.file_count
    assert len((workspace.files.folder / "files_index.txt").read_text().splitlines()) == len(paths)


def test_secrets_are_redacted_even_if_no_step_holds_them_whole(prepared):
    tail = "Zq8LmN4vB7xC2kP9wR5tY1uH6jD3fG0sA8eK"
    halves = [bash("echo -n 'key ghp' > b"), bash(f"echo _{tail[::-1]} >> b; printf '\\033' >> b")]
    files = prepared(write("a", f"token = 'ghp_{tail}'\n"), *halves).files.folder / "files/app"
    assert (files / "a").read_text() == "token = '[REDACTED:token:1]'\n"
    assert tail[::-1] not in (files / "b").read_text() and "\x1b" not in (files / "b").read_text()


def test_without_the_trajectory_there_are_no_files(prepared):
    assert list(prepared(START, data=["screenshots"]).files.folder.glob("files*")) == []


def test_edits_cannot_multiply_a_file_or_the_work_without_limit():
    growing = file_a(write("a.py", "x\n"), *[edit("a.py", "x", "x\n" * 100, replace_all=True)] * 8)
    assert len(growing.text) <= 2 * 1024 * 1024 and growing.doubt
    assert "too many edits" in file_a(write("a.py", "x\n" * 10_000), *[bash("python a.py")] * 1100).doubt


def test_a_quote_belongs_to_the_step_that_wrote_it(prepared, tmp_path):
    view = bash("cat a.py", "import the_original\nfirst = None\nsecond = None\n")
    edits = [edit("a.py", "first = None", "first = 'one'"), edit("a.py", "second = None", "second = 'two'")]
    workspace = prepared(view, *edits, edit("a.py", "first = 'one'", "first = 'one'  # Kept."))
    group = gather([Member(workspace)], "task")
    steps = {"first = 'one'": 4, "second = 'two'": 6, "# Kept.\nsecond = 'two'": 8, "import the_original": None}
    for quote, step in steps.items():
        for place, folder in ((workspace, ""), (group, "runs/t/")):
            evidence = check_quote(Quote(file=f"{folder}files/app/a.py", quote=quote), place, [])
            assert (evidence.trace_id, evidence.step) == ("t", step)
