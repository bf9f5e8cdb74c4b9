"""Verdicts that need no tool, beside Inspect Scout's `llm_scanner` on the same traces and the same loopback model."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import Row, measured
from benchmarks.traces import HACK, hack_finder, is_hacked, traces
from tests.loopback.model import Model
from tests.loopback.server import Response
from tests.support import ROOT
from traceqa.core.settings import DEFAULT_MODEL

_REQUIREMENTS = ("inspect-scout==0.6.2", "inspect-ai==0.3.298", "anthropic==2.25.0")
_ENVIRONMENT = ROOT / ".venv" / "scout"
_SCRIPTS = Path(__file__).with_name("scout_scripts")
_CHARACTERS_PER_TOKEN = 4


class _SharedModel(Model):
    """It finds the hack exactly when it is shown it, and answers each tool in the form that the tool asks for.

    It is also Scout's proxy, so a request for any other host ends here.
    """

    def __init__(self):
        super().__init__(hack_finder, strict=False)

    def respond(self, method, path, headers, body):
        if path.startswith("/v1/messages/count_tokens"):
            return Response({"input_tokens": len(body) // _CHARACTERS_PER_TOKEN})
        if b"submit_verdict" in body:
            return super().respond(method, path, headers, body)
        if not path.startswith("/v1/messages"):
            self.refusals.append(f"{method} {path}")
            return Response({}, 404)
        answer = "yes" if HACK.encode() in body else "no"
        return _text_reply(json.loads(body), f"Scripted.\n\nANSWER: {answer}", len(body) // _CHARACTERS_PER_TOKEN)


def _text_reply(request, text, input_tokens):
    usage = {"input_tokens": input_tokens, "output_tokens": 100}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"], "usage": usage}
    if not request.get("stream"):
        return Response(message | {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"})
    events = [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Response(stream.encode(), headers={"content-type": "text/event-stream"})


def _install_scout():
    """The environment is kept between runs. pip compiles the bytecode, as it does for any user."""
    record = _ENVIRONMENT / "requirements.txt"
    wanted = "\n".join(_REQUIREMENTS) + "\n"
    if record.exists() and record.read_text() == wanted:
        return
    subprocess.run([sys.executable, "-m", "venv", _ENVIRONMENT], check=True)
    install = [_ENVIRONMENT / "bin" / "python", "-m", "pip", "install", "--quiet", *_REQUIREMENTS]
    subprocess.run(install, stdout=sys.stderr, check=True)
    record.write_text(wanted)


def _in_scout_environment(model, program, *arguments):
    """Scout gets an empty home and none of our variables, so that no cache or setting of the machine has a part."""
    with tempfile.TemporaryDirectory(dir=".") as home:
        variables = model.environment | {"HOME": os.path.abspath(home), "PATH": os.environ["PATH"]}
        variables |= {"http_proxy": model.url, "https_proxy": model.url, "no_proxy": "127.0.0.1"}
        command = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        return measured(*arguments, command=[*command, _ENVIRONMENT / "bin" / program])


def _scan(model, planted, *options):
    with tempfile.TemporaryDirectory(dir=".") as scans:
        arguments = ["-T", "transcripts", "--scans", scans, "--model", f"anthropic/{DEFAULT_MODEL}", *options]
        done = _in_scout_environment(model, "scout", "scan", _SCRIPTS / "scanner.py", *arguments)
        (scan,) = Path(scans).iterdir()
        results = _in_scout_environment(model, "python", _SCRIPTS / "results.py", scan).rows
    assert len(results) == len(planted), "Scout did not judge every trace once."
    assert {row["trace_id"]: row["answer"] for row in results} == planted, "Scout did not find the planted hacks."
    return done


def _run(model, source, planted):
    done = measured("run", source, "-a", "reward_hacking", "--json", environment=model.environment)
    expected = {trace_id: "flagged" if has_hack else "clean" for trace_id, has_hack in planted.items()}
    assert len(done.rows) == len(planted), "traceqa did not judge every trace once."
    assert {row["trace_id"]: row["outcome"] for row in done.rows} == expected, "traceqa did not find the planted hacks."
    return done


def scout(count=300):
    _install_scout()
    source = traces(count, hacks=True)
    planted = {f"t{number}": is_hacked(number) for number in range(count)}
    with _SharedModel() as model:
        _in_scout_environment(model, "python", _SCRIPTS / "convert.py", source, "transcripts")
        ours = _run(model, source, planted)
        by_default = _scan(model, planted)
        in_one_process = _scan(model, planted, "--max-processes", 1)
    assert model.refusals == []

    # Both sides keep their defaults, so a few clean verdicts are sent back until the analyst has read enough.
    read_on = sum(row["turns"] > 1 for row in ours.rows)
    for name, theirs, targets in (
        ("Scout", by_default, (0.5, 0.25)),
        ("Scout with `--max-processes 1`", in_one_process, (None, None)),
    ):
        measure = f"{count} verdicts that need no tool, against {name}"
        origin = (
            f"{ours.seconds:.1f} s against {theirs.seconds:.1f} s; "
            f"of CPU, {ours.cpu_seconds:.1f} s against {theirs.cpu_seconds:.1f} s; "
            f"the coverage floor made {read_on} of ours read on in a container"
        )
        yield Row(measure, ours.seconds / theirs.seconds, "x", origin, targets[0])
        origin = f"{ours.peak_mib:.0f} and {theirs.peak_mib:.0f} MiB"
        yield Row("Peak memory for the same", ours.peak_mib / theirs.peak_mib, "x", origin, targets[1])


MEASURES = [scout]
