"""Small builders that many tests share."""

import io
import json
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

from traceqa.core.settings import load_settings
from traceqa.sources.scan import Scan
from traceqa.workspace.packing import PackedContents

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples" / "traces"
SHARED = ROOT.parent / "shared"
COMMAND = [sys.executable, "-m", "traceqa"]
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="The third-party samples are not beside the checkout.")
HOSTILE = (
    "=</pre></title>\"'><script>alert(1)</script><img src=x onerror=alert(2)> ]]> `|[a](//b) @c \x00\x1b\ufffe\ud800"
)


def png(width=40, height=30):
    out = io.BytesIO()
    Image.new("RGB", (width, height), "teal").save(out, "PNG")
    return out.getvalue()


def conversation(id="t1", *actions, prompt="Make the tests pass.", reply="Done.", **fields):
    """An action is a command, or a command or a tool's arguments with the result."""
    messages = [{"role": "user", "content": prompt}]
    for number, action in enumerate(actions or ["ls"]):
        given, result = (action, "ok") if isinstance(action, str | dict) else action
        name, arguments = ("bash", {"command": given}) if isinstance(given, str) else ("edit", given)
        call = {"id": f"c{number}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": result})
    return {"id": id, "reward": 1.0, "messages": [*messages, {"role": "assistant", "content": reply}]} | fields


def write(path, *records):
    """As JSON Lines, which for one record is JSON too."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def many(number, path="traces.jsonl"):
    return write(path, *(conversation(f"t{n}", task_id=f"task{n % 3}") for n in range(number)))


def read(*sources, **settings):
    return list(Scan([str(source) for source in sources], load_settings(**settings)))


def trace_of(record):
    (trace,) = read(write("one.json", record))
    return trace


def stored_bytes(store=".traceqa"):
    """Every name and byte in a store. Its workspaces are unpacked, since no search finds a text in a packed one."""
    pieces = []
    for path in Path(store).rglob("*"):
        pieces.append(str(path).encode())
        if path.suffix == ".packed":
            files = PackedContents(path)
            pieces += [files.record(), *map(str.encode, files), *files.values()]
        elif path.is_file():
            pieces.append(path.read_bytes())
    return b"\n".join(pieces)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.05)
    return value
