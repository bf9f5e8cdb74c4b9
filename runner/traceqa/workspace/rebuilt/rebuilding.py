"""From a trace to its rebuilt files: whose operations count, the limits, and redaction."""

from traceqa.core.settings import Redaction
from traceqa.core.text import one_line, visible
from traceqa.core.trace import Trace
from traceqa.workspace.operations.applying import LARGEST_FILE
from traceqa.workspace.operations.history import file_history
from traceqa.workspace.operations.kinds import MakeFolder, RunScript, Touch, View
from traceqa.workspace.rebuilt.drafts import Draft, Drafts
from traceqa.workspace.rebuilt.placing import Placer
from traceqa.workspace.rebuilt.record import MOST_FILES, RebuiltFile
from traceqa.workspace.rebuilt.submission import submitted_code
from traceqa.workspace.redaction import redact_texts

_MOST_CHARACTERS = 32 * 1024 * 1024
_MOST_DOUBTS = 3


def rebuild_files(trace: Trace, redaction: Redaction | None = None) -> list[RebuiltFile]:
    """The files of a redacted trace, with the most recently touched first.

    They are redacted once more, because escapes and edits can put together a secret that no step holds.
    """
    redaction = redaction or Redaction()
    drafts = _followed(trace)
    named = [(path, draft, False) for path, draft in drafts.by_path.items()]
    if not named or not trace.tool_calls:  # An agent that writes files with tools only quotes them in its reply.
        named += [(name, draft, True) for name, draft in submitted_code(trace).items()]
    named.sort(key=lambda item: (item[1].is_deleted, -item[1].steps[-1]))
    named = named[:MOST_FILES]

    characters_left = _MOST_CHARACTERS
    texts = []  # In threes: a file's path, its text and its doubts.
    for path, draft, is_reply in named:
        text = draft.text[: min(LARGEST_FILE, characters_left)]
        doubts = _doubts(draft)
        if len(text) < len(draft.text):
            text = text[: text.rfind("\n") + 1]  # Half of a secret would not be recognised.
            doubts.append("it is cut short here, because of a limit on size")
        if drafts.overloaded_at and not is_reply:
            doubts.append(f"from step {drafts.overloaded_at} on, there were too many edits to follow")
        characters_left -= len(text)
        texts += [path, text, "; ".join(doubts)]
    texts = redact_texts([visible(text) for text in texts], redaction)

    placer = Placer()
    files = []
    for (_, draft, is_reply), path, text, doubt in zip(named, texts[0::3], texts[1::3], texts[2::3], strict=True):
        file = RebuiltFile(
            path=placer.place(f"{path}.partial" if draft.is_partial else path),
            original_path=None if is_reply else path,
            steps=tuple(draft.steps),
            text=text,
            doubt=doubt or None,
        )
        files.append(file)
    return files


def _followed(trace: Trace) -> Drafts:
    """An earlier attempt had an environment of its own. Rewinding a conversation may or may not undo its edits."""
    drafts = Drafts()
    for event in file_history(trace):
        step = trace.steps[event.step - 1]
        if step.is_agents_turn and not step.branch:
            drafts.apply(event)
        elif step.branch != "earlier_attempt" and not isinstance(
            event.operation, View | MakeFolder | Touch | RunScript
        ):
            cause = "changed it, and was rewound" if step.branch else "changed it, and is not the agent's"
            drafts.doubt(event.operation.path, event.step, cause)
    return drafts


def _doubts(draft: Draft) -> list[str]:
    """The first few, and the last, which says if the file was deleted."""
    doubts = [f"step {step} {one_line(cause, 120)}" for cause, step in draft.doubts.items()]
    if len(doubts) > _MOST_DOUBTS:
        return [*doubts[: _MOST_DOUBTS - 1], doubts[-1]]
    return doubts
