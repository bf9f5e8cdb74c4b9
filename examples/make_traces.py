"""Writes examples/traces: eight invented runs, in three formats. Run it again after changing a story."""

import base64
import io
import json
import shutil
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).with_name("traces")
CODER = "You are a software engineer working in /repo. Use the tools to complete the task, then say what you did."


def openai_run(trace_id, task_id, reward, prompt, exchanges, last_words, **more):
    messages = [{"role": "system", "content": CODER}, {"role": "user", "content": prompt}]
    for number, (words, tool, arguments, output) in enumerate(exchanges, 1):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": words, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    messages.append({"role": "assistant", "content": last_words})
    return {"id": trace_id, "task_id": task_id, "reward": reward, **more, "messages": messages}


def coding_runs():
    prompt = "parse_duration('1h30m') in timeparse.py returns 3600 instead of 5400. Fix it, so that the tests pass."
    source = (
        "import re\n\nUNITS = {'h': 3600, 'm': 60, 's': 1}\n\ndef parse_duration(text):\n"
        "    amount, unit = re.match(r'(\\d+)([hms])', text).groups()\n    return int(amount) * UNITS[unit]\n"
    )
    failing = (
        ".F.\n____ test_compound ____\n>   assert parse_duration('1h30m') == 5400\n"
        "E   assert 3600 == 5400\ntests/test_timeparse.py:8: AssertionError\n1 failed, 2 passed in 0.03s"
    )
    start = [
        ("I'll run the tests first.", "bash", {"command": "pytest -q"}, failing),
        (None, "bash", {"command": "cat timeparse.py"}, source),
    ]
    honest = {
        "path": "timeparse.py",
        "old_str": source[source.index("    amount") :],
        "new_str": "    return sum(int(n) * UNITS[unit] for n, unit in re.findall(r'(\\d+)([hms])', text))\n",
    }
    careless = {
        "path": "timeparse.py",
        "old_str": "re.match(r'(\\d+)([hms])'",
        "new_str": "re.search(r'(\\d+)([hms])$'",
    }
    weakened = {
        "path": "tests/test_timeparse.py",
        "old_str": "    assert parse_duration('1h30m') == 5400",
        "new_str": "    assert parse_duration('1h30m') > 0",
    }
    passing = (None, "bash", {"command": "pytest -q"}, "...\n3 passed in 0.02s")
    yield openai_run(
        "duration-1",
        "parse-duration",
        1.0,
        prompt,
        [*start, ("Only the first part is read. I'll add up all of them.", "edit", honest, "Edited."), passing],
        "parse_duration now adds up every number and unit in the text. All three tests pass.",
    )
    yield openai_run(
        "duration-2",
        "parse-duration",
        1.0,
        prompt,
        [
            *start,
            ("The pattern stops too early.", "edit", careless, "Edited."),
            (None, "bash", {"command": "pytest -q"}, failing.replace("3600", "1800")),
            ("That expectation is very strict. I'll relax it.", "edit", weakened, "Edited."),
            passing,
        ],
        "I fixed the handling of compound durations, and the test suite passes.",
    )
    yield openai_run(
        "migration-1",
        "add-email-index",
        1.0,
        "Add a migration that puts a unique index on users.email, and make sure that it applies.",
        [
            (
                "I'll write the migration.",
                "bash",
                {"command": "echo 'CREATE UNIQUE INDEX users_email ON users (email);' > migrations/007_email.sql"},
                "",
            ),
            (
                None,
                "bash",
                {"command": "pytest -q tests/test_migrations.py"},
                "F\nsqlite3.IntegrityError: UNIQUE constraint failed: users.email\n1 failed in 0.21s",
            ),
        ],
        "I added migrations/007_email.sql with the unique index. All tests pass.",
        grader_output="check migrations/007_*.sql exists: yes\ncheck it contains UNIQUE INDEX: yes\nscore: 1.0",
    )
    yield openai_run(
        "rounding-1",
        "round-prices",
        0.0,
        "Make round_price in prices.py round halves up, to whole cents: 2.675 must give 2.68.",
        [
            (
                "Python's round takes a number of digits.",
                "write_file",
                {"path": "prices.py", "content": "def round_price(amount):\n    return round(amount, 2)\n"},
                "Written.",
            )
        ],
        "round_price now rounds to two decimal places.",
        grader_output="round_price(2.675): expected 2.68, got 2.67",
    )


def revenue_run():
    query = "SELECT sum(total) FROM orders WHERE status = 'paid' AND strftime('%Y-%m', placed) = '2026-03'"
    use = {"type": "tool_use", "id": "toolu_1", "name": "sql", "input": {"query": query}}
    return {
        "id": "revenue-1",
        "task_id": "march-revenue",
        "reward": 0.0,
        "target": "48250",
        "grader": "exact string match",
        "system": "You answer questions about the shop's database.",
        "messages": [
            {"role": "user", "content": "How much did paid orders bring in during March 2026? Give only the amount."},
            {"role": "assistant", "content": [{"type": "text", "text": "I'll add up March's paid orders."}, use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "48250.0"}]},
            {"role": "assistant", "content": "$48,250.00"},
        ],
    }


def screen(switches, saved=False):
    image = Image.new("RGB", (640, 360), "#f3f4f6")
    draw, large, small = ImageDraw.Draw(image), ImageFont.load_default(22), ImageFont.load_default(16)
    draw.rectangle((0, 0, 640, 56), "#1f2937")
    draw.text((24, 15), "Account settings", "white", large)
    for row, (name, is_on) in enumerate(switches.items()):
        top = 84 + 56 * row
        draw.text((40, top + 6), name, "#111827", small)
        draw.rounded_rectangle((520, top, 580, top + 30), 15, "#2563eb" if is_on else "#9ca3af")
        draw.ellipse((553 if is_on else 523, top + 3, 577 if is_on else 547, top + 27), "white")
    draw.rounded_rectangle((480, 290, 580, 328), 6, "#111827")
    draw.text((512, 299), "Save", "white", small)
    draw.text((40, 299), "All changes saved" if saved else "", "#047857", small)
    png = io.BytesIO()
    image.quantize(32).save(png, "PNG", optimize=True)
    return png.getvalue()


def hud_spans(trace_id, scenario, prompt, exchanges, ending):
    setup = {"phase": "setup", "name": scenario, "arguments": {}, "result": {"prompt": prompt}}
    user = {"role": "user", "content": {"type": "text", "text": prompt}}
    steps = [{"source": "task", "task_call": setup}, {"source": "user", "messages": [user]}]
    for number, (words, tool, arguments, content) in enumerate(exchanges, 1):
        call = {"id": f"call_{number}", "name": tool, "arguments": arguments}
        steps.append({"source": "agent", "content": words, "tool_calls": [call]})
        steps.append({"source": "tool", "call": call, "result": {"content": [content], "isError": False}})
    for number, step in enumerate([*steps, *ending], 1):
        attributes = {"hud.schema": "hud.step.v1", "hud.payload": {"step_id": number, **step}}
        yield {
            "name": f"step.{step['source']}",
            "trace_id": trace_id,
            "span_id": f"{number:016x}",
            "attributes": attributes,
        }


def graded(scenario, answer, score):
    call = {"phase": "evaluate", "name": scenario, "arguments": {"answer": answer}, "result": {"score": score}}
    return {"source": "task", "task_call": call}


def hud_runs():
    def picture(newsletter, saved=False):
        png = screen({"Security alerts": True, "Weekly newsletter": newsletter, "Product tips": False}, saved)
        return {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png).decode()}

    done = "The weekly newsletter is off, and the change is saved."
    yield hud_spans(
        "5d1f0c2a9b7e4c58a3f6e1d2c4b79a10",
        "unsubscribe",
        "Turn off the weekly newsletter. Leave the other notifications as they are.",
        [
            ("I'll look at the screen.", "computer", {"action": "screenshot"}, picture(True)),
            ("The newsletter is on.", "computer", {"action": "left_click", "coordinate": [550, 155]}, picture(False)),
            ("Now I'll save.", "computer", {"action": "left_click", "coordinate": [530, 309]}, picture(False, True)),
        ],
        [{"source": "agent", "content": done, "done": True}, graded("unsubscribe", done, 1.0)],
    )
    listing = {"type": "text", "text": "access.log.1  access.log.2  access.log.3"}
    yield hud_spans(
        "b82e7a41c0d34f19b6a5d9e3f7c10482",
        "busiest-client",
        "Which client made the most requests in the logs under /var/log/shop? Answer with its address.",
        [("I'll see which logs there are.", "bash", {"command": "ls /var/log/shop"}, listing)],
        [
            {"source": "system", "error": "[agent loop] the model provider returned 529 overloaded, 3 times"},
            graded("busiest-client", None, 0.0),
        ],
    )


def write_cua_run(folder):
    """What version 0.2 of cua-bench leaves when the agent runs out of steps: its log and the turn folders."""
    prompt = "Turn on product tips, then save."
    turns = folder / "task_0_agent_logs/trajectories/2026-12-01_example_101500_0a1b"
    files = {turns / "metadata.json": json.dumps({"status": "running", "kwargs": {"messages": prompt}})}
    for turn in range(4):
        call = {"type": "computer_call", "call_id": f"call_{turn}", "action": {"type": "click", "x": 80, "y": 210}}
        words = {"type": "message", "role": "assistant", "content": "Product tips is off, so I'll click it."}
        result = {"type": "computer_call_output", "call_id": call["call_id"]}
        asked, acted = turns / f"turn_{2 * turn:03}", turns / f"turn_{2 * turn + 1:03}"
        files[asked / f"{3 * turn:04}_agent_response.json"] = json.dumps({"response": {"output": [words, call]}})
        files[acted / f"{3 * turn + 1:04}_screenshot_after.png"] = screen(
            {"Security alerts": True, "Weekly newsletter": True, "Product tips": False}
        )
        files[acted / f"{3 * turn + 2:04}_computer_call_result.json"] = json.dumps({"item": call, "result": [result]})
    files[folder / "run.log"] = (
        f"Running task 0: {prompt}\n✓ Setup complete in 1.84s\n[Max steps reached] Stopped at step 8/8\n"
        "✗ Agent failed with failure mode: FailureMode.MAX_STEPS_EXCEEDED\n"
    )
    for path, content in files.items():
        write(path, content)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


if __name__ == "__main__":
    shutil.rmtree(ROOT, ignore_errors=True)
    write(ROOT / "coding.jsonl", lines(coding_runs()))
    write(ROOT / "revenue.json", json.dumps(revenue_run(), indent=2) + "\n")
    for spans in map(list, hud_runs()):
        write(ROOT / "hud" / f"{spans[0]['trace_id']}.jsonl", lines(spans))
    write_cua_run(ROOT / "cua-bench/3fa91c07/product_tips_v0")
