"""Preparing the workspace of one trace."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from traceqa.core.provenance import short_values
from traceqa.core.settings import Settings
from traceqa.core.text import digest, estimate_tokens, one_line
from traceqa.core.trace import Trace
from traceqa.workspace.action_list import ACTIONS_FILE, action_list, distinct_actions
from traceqa.workspace.actions import actions_of
from traceqa.workspace.briefing import ACTIONS_NOTICE, LEAST_BRIEFING_TOKENS, briefing
from traceqa.workspace.cleaning import select
from traceqa.workspace.contents import FolderContents, MemoryContents, write_files
from traceqa.workspace.files import files_of
from traceqa.workspace.leads import LeadContext, find_leads
from traceqa.workspace.packing import replacing
from traceqa.workspace.rebuilt import rebuild_files
from traceqa.workspace.redaction import redacted
from traceqa.workspace.stored import TraceWorkspace
from traceqa.workspace.summary import Entry


def prepare(trace: Trace, root: Path, settings: Settings) -> TraceWorkspace:
    """Redacts the trace, and writes it as plain files in `root`."""
    workspace = workspace_of(trace, settings)
    write_files(root, workspace.files)
    return workspace.with_files(FolderContents(root))


def prepare_packed(trace: Trace, path: Path, settings: Settings) -> None:
    """Redacts the trace, and packs it at `path`, which `Store.packed_file` gives. Any process may call it."""
    with replacing(path) as output:
        workspace_of(trace, settings).pack_into(output)


def workspace_of(trace: Trace, settings: Settings) -> TraceWorkspace:
    """The redacted trace as files in memory."""
    trace_id = trace.id
    trace = replace(trace, source=None)  # A secret in its path must not change what is redacted in its files.
    trace, redactions = redacted(select(trace, settings.data), settings.redact)
    entries = [Entry.of(number, step) for number, step in enumerate(trace.steps, 1)]
    actions = actions_of(trace)
    leads = find_leads(LeadContext(trace, entries, actions))
    rebuilt = rebuild_files(trace, settings.redact)
    files = files_of(trace, entries, actions, rebuilt)
    sizes = {name: len(content) for name, content in files.items()}
    text = briefing(trace, entries, leads, rebuilt, sizes)

    # The list of actions is needed where this briefing leaves some out, or one for a small context might.
    listed = distinct_actions([("", trace.steps)])
    if listed and (text.endswith(ACTIONS_NOTICE) or estimate_tokens(text) > LEAST_BRIEFING_TOKENS):
        files[ACTIONS_FILE] = action_list(listed).encode()

    return TraceWorkspace(
        files=MemoryContents(files),
        digest=digest(text, *files, *files.values()),
        file_count=len(files),
        byte_count=sum(len(content) for content in files.values()),
        briefing=text,
        leads=leads,
        rewarded=trace.reward is not None and trace.reward > 0,
        trace_id=trace_id,
        error=trace.error and one_line(trace.error, 500),
        turns=[entry.number for entry in entries if entry.parts and trace.steps[entry.number - 1].is_agents_turn],
        redactions=redactions,
        short_metadata=short_values(trace.metadata),
        rebuilt=[replace(file, text="") for file in rebuilt],
    )


def preparation_key(trace: Trace, settings: Settings) -> str:
    """A key that changes whenever `prepare` might write something else, and is far cheaper to compute."""
    options = settings.model_dump_json(include={"data", "redact"})
    return digest(code_digest(), options, trace.fingerprint())


@cache
def code_digest() -> str:
    """A hash of the code that prepares workspaces, so that an upgrade prepares them again."""
    package = Path(__file__).parent
    from_core = [package.parent / "core" / name for name in ("text.py", "trace.py", "provenance.py")]
    sources = [*sorted(package.rglob("*.py")), *from_core]
    return digest(*(path.read_bytes() for path in sources))
