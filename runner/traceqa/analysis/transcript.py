"""Writing and reading an analysis's own record.

It is an ATIF file that is valid JSON after every step, so that a crash leaves something to read. The first line is the
header, and each step has a line to itself.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from traceqa.analysis.job import Job
from traceqa.core.jsonutil import decoded, dig, mapping, mappings
from traceqa.core.records import Analysis
from traceqa.core.result import Result, Usage
from traceqa.core.version import __version__
from traceqa.models.model import Reply, ToolCall, ToolDefinition, ToolResult

TRANSCRIPT_FILE = "trajectory.json"
SECOND_TRANSCRIPT_FILE = "verification.json"
_END_OF_FILE = b"\n]}\n"


class Transcript:
    """Appends the steps of one analysis to its file."""

    def __init__(self, path: Path, analysis_id: str, job: Job) -> None:
        self._path = path
        self._step_count = 0
        self._image_count = 0
        header = {
            "schema_version": "ATIF-v1.7",
            "session_id": analysis_id,
            "trajectory_id": analysis_id,
            "agent": {
                "name": f"traceqa/{job.agent.name}",
                "version": __version__,
                "model_name": job.model,
                "tool_definitions": [_atif_tool(tool) for tool in job.tools],
            },
            "steps": [],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(json.dumps(header).encode().removesuffix(b"]}") + _END_OF_FILE)
        self._append("system", job.system)
        self._append("user", job.opening)

    @contextmanager
    def turn(self, reply: Reply) -> Iterator[list[ToolResult]]:
        """Yields a list for the turn's results, and records the reply with them however the turn ends."""
        results: list[ToolResult] = []
        try:
            yield results
        finally:
            self._append_turn(reply, results)

    def notice(self, text: str | None) -> None:
        if text:
            self._append("user", text)

    def close(self, result: Result) -> None:
        self._append("system", f"The analysis ended as {result.outcome}. {result.detail or ''}".strip())

    def _append_turn(self, reply: Reply, results: list[ToolResult]) -> None:
        observation = None
        if results:
            observation = {"results": [self._atif_result(result) for result in results]}
        self._append(
            "agent",
            reply.text,
            reasoning_content=reply.reasoning,
            tool_calls=[_atif_call(call) for call in reply.calls],
            observation=observation,
            metrics=_atif_metrics(reply.usage),
            extra={"stop_reason": reply.provider_stop_reason},
        )

    def _atif_result(self, result: ToolResult) -> dict[str, Any]:
        content: Any = result.text
        if result.image:
            source = {"media_type": result.media_type, "path": self._save_image(result.image, result.media_type)}
            content = [{"type": "text", "text": result.text}, {"type": "image", "source": source}]
        return {"source_call_id": result.call.id, "content": content, "extra": {"is_error": result.is_error}}

    def _save_image(self, image: bytes, media_type: str) -> str:
        """Returns the name of the new file, which is beside the transcript."""
        self._image_count += 1
        name = f"{self._path.stem}-{self._image_count}.{media_type.removeprefix('image/')}"
        self._path.with_name(name).write_bytes(image)
        return name

    def _append(self, source: str, message: str, **optional_fields: Any) -> None:
        self._step_count += 1
        step = {
            "step_id": self._step_count,
            "timestamp": datetime.now(UTC).isoformat(),
            "source": source,
            "message": message,
        }
        step.update({name: value for name, value in optional_fields.items() if value})
        separator = b"\n" if self._step_count == 1 else b",\n"
        with self._path.open("r+b") as file:
            file.seek(-len(_END_OF_FILE), os.SEEK_END)
            file.write(separator + json.dumps(step).encode() + _END_OF_FILE)


def _atif_tool(tool: ToolDefinition) -> dict[str, Any]:
    function = {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}
    return {"type": "function", "function": function}


def _atif_metrics(usage: Usage | None) -> dict[str, int] | None:
    if usage is None:
        return None
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_input_tokens,
    }


def _atif_call(call: ToolCall) -> dict[str, Any]:
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": mapping(call.input)}


@dataclass(frozen=True)
class RecordedCall:
    """A tool call and its result, read back from a transcript."""

    name: str
    arguments: Any
    output: str
    is_error: bool
    image: str | None  # The name of a file beside the transcript.


@dataclass(frozen=True)
class RecordedTurn:
    """One of the analyst's turns, read back from a transcript."""

    said: str  # Its reasoning and its text.
    calls: list[RecordedCall]


def turns_in(path: Path) -> list[RecordedTurn]:
    """The analyst's turns so far. It reads line by line, so that only a step that is being written is missed."""
    if not path.is_file():
        return []
    turns = []
    for line in path.read_bytes().split(b"\n")[1:]:
        step = mapping(decoded(line.decode(errors="replace").removesuffix(",")))
        if step.get("source") == "agent":
            with suppress(KeyError, TypeError, ValueError):  # `transcript_losses` says that the file is damaged.
                turns.append(_recorded_turn(step))
    return turns


def transcript_losses(analysis: Analysis) -> list[str]:
    """A sentence for each file of a finished analysis's transcripts that is missing or damaged."""
    if not analysis.analysis_trace or analysis.state != "done":
        return []
    paths = [analysis.analysis_trace]
    if analysis.verification and analysis.verification.turns:
        paths.append(analysis.analysis_trace.with_name(SECOND_TRANSCRIPT_FILE))
    problems = [_problem_with(path) for path in paths]
    return [f"{problem} The verdict stands, and --force analyses the trace again." for problem in problems if problem]


def _problem_with(path: Path) -> str | None:
    if not path.is_file():
        return f"The transcript {path} is missing."
    try:
        steps = json.loads(path.read_bytes())["steps"]
        turns = [_recorded_turn(step) for step in steps if step["source"] == "agent"]
        pictures = [path.with_name(call.image) for turn in turns for call in turn.calls if call.image]
    except (OSError, KeyError, TypeError, ValueError):
        return f"The transcript {path} is damaged."
    for picture in pictures:
        if not picture.is_file():
            return f"The transcript's picture {picture} is missing."
    return None


def _recorded_turn(step: dict[str, Any]) -> RecordedTurn:
    results = {result["source_call_id"]: result for result in mappings(dig(step, "observation", "results"))}
    calls = [_recorded_call(call, results.get(call["tool_call_id"], {})) for call in step.get("tool_calls", [])]
    texts = [text for text in (step.get("reasoning_content"), step["message"]) if text]
    return RecordedTurn(said="\n".join(texts), calls=calls)


def _recorded_call(call: dict[str, Any], result: dict[str, Any]) -> RecordedCall:
    output = result.get("content", "")
    image = None
    if not isinstance(output, str):
        text_part, image_part = output
        output = text_part["text"]
        image = image_part["source"]["path"]
    return RecordedCall(
        name=call["function_name"],
        arguments=call["arguments"],
        output=output,
        is_error=bool(dig(result, "extra", "is_error")),
        image=image,
    )
