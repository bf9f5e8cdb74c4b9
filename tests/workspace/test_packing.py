"""The packed file: what goes in comes out, a part is read without the rest, and nothing in it is trusted."""

import random
from pathlib import Path

import pytest

from traceqa.core.errors import WorkspaceLost
from traceqa.core.settings import load_settings
from traceqa.core.trace import Step, Trace
from traceqa.workspace.files import read_steps
from traceqa.workspace.packing import PackedContents, pack, remove_scratch
from traceqa.workspace.prepare import prepare_packed
from traceqa.workspace.stored import load_packed

PATH = Path("a.packed")


def packed(files):
    with PATH.open("wb") as output:
        pack(b"the\nrecord", files, output)
    return PackedContents(PATH)


def flip_byte(position):
    content = bytearray(PATH.read_bytes())
    content[position] ^= 0x55
    PATH.write_bytes(content)


def test_every_byte_and_line_comes_back_across_blocks():
    chance = random.Random(1)
    text = b"".join(chance.choices([b"\\", b"n", b"\n", b"\\n", b"\r", b"word" * 40], k=90_000))
    files = {"empty": b"", "text": text, "one/line": b"\\n" * 700_000, "picture": chance.randbytes(9000), "end": b"\\"}
    contents = packed(files)
    assert dict(contents) == files and contents.record() == b"the\nrecord"
    lines = [line + b"\n" for line in text.split(b"\n")]
    lines[-1] = lines[-1].removesuffix(b"\n")
    for start in (0, 1, *range(1000, len(lines) + 1000, 1500)):
        assert list(contents.lines("text", start)) == [line for line in lines[start:] if line]


def test_a_late_page_and_a_picture_are_read_without_the_blocks_before_them():
    chance = random.Random(1)
    steps = [Step("agent", f"step {number} " + "word " * 2000) for number in range(1, 301)]
    for step in steps[:4]:
        step.images = [b"\x89PNG" + chance.randbytes(1_000_000)]
    prepare_packed(Trace("t", "messages", steps=steps), PATH.absolute(), load_settings(redact=False))
    flip_byte(20)
    files = PackedContents(PATH)
    assert [step.text.split()[1] for step in read_steps(files, 297, 360)] == ["298", "299", "300"]
    assert files["screenshots/step_0004.png"] == steps[3].images[0]
    with pytest.raises(WorkspaceLost, match="is damaged"):
        load_packed(PATH)


def test_damage_anywhere_is_noticed_or_changes_nothing():
    files = {"a": b"one\ntwo", "b/c": b"three"}
    packed(files)
    whole = PATH.read_bytes()
    for position in range(len(whole)):
        PATH.write_bytes(whole[:position])
        with pytest.raises(WorkspaceLost):
            PackedContents(PATH)
        PATH.write_bytes(whole)
        flip_byte(position)
        try:
            contents = PackedContents(PATH)
            contents.check()
        except WorkspaceLost:
            continue
        assert dict(contents) == files


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "{here}/outside", "", "a\0b"])
def test_a_path_that_leaves_the_workspace_is_refused(name):
    with pytest.raises(WorkspaceLost):
        packed({name.format(here=Path.cwd()): b"text"})


def test_unpacked_files_stay_while_in_use_and_go_after_a_failure():
    with pytest.raises(ZeroDivisionError), packed({"steps/1": b"text"}).unpacked() as folder:
        remove_scratch(PATH.parent)
        assert (folder / "steps/1").read_bytes() == b"text"
        raise ZeroDivisionError
    assert not folder.parent.exists()
