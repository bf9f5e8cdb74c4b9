"""Preparing the workspace of one trace."""

from dataclasses import replace
from functools import cache, cached_property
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
from traceqa.workspace.leads import Lead, LeadContext, find_leads
from traceqa.workspace.packing import replacing
from traceqa.workspace.rebuilt import rebuild_files
from traceqa.workspace.redaction import redacted
from traceqa.workspace.stored import TraceWorkspace
from traceqa.workspace.summary import SUMMARY_FILE, Entry

_LONG_SUMMARY_BYTES = 10 * LEAST_BRIEFING_TOKENS  # The smallest briefing has no room for a summary of this size.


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
    return PreparedTrace(trace, settings).workspace()


class PreparedTrace:
    """A redacted trace and its files. The briefing, which is a third of the work, is written only if it is needed."""

    def __init__(self, trace: Trace, settings: Settings) -> None:
        self._trace_id = trace.id
        trace = replace(trace, source=None)  # A secret in its path must not change what is redacted in its files.
        trace, self.redactions = redacted(select(trace, settings.data), settings.redact)
        self.error = trace.error and one_line(trace.error, 500)
        self._trace = trace
        self._entries = [Entry.of(number, step) for number, step in enumerate(trace.steps, 1)]
        self._actions = actions_of(trace)
        self._rebuilt = rebuild_files(trace, settings.redact)
        self.files = files_of(trace, self._entries, self._actions, self._rebuilt)
        listed = distinct_actions([("", trace.steps)])
        if listed and not self._fits_any_briefing():
            self.files[ACTIONS_FILE] = action_list(listed).encode()

    def workspace(self) -> TraceWorkspace:
        trace, files = self._trace, self.files
        turns = [entry for entry in self._entries if entry.parts and trace.steps[entry.number - 1].is_agents_turn]
        return TraceWorkspace(
            files=MemoryContents(files),
            digest=digest(self._briefing, *files, *files.values()),
            file_count=len(files),
            byte_count=sum(len(content) for content in files.values()),
            briefing=self._briefing,
            leads=self._leads,
            rewarded=trace.reward is not None and trace.reward > 0,
            trace_id=self._trace_id,
            error=self.error,
            turns=[entry.number for entry in turns],
            redactions=self.redactions,
            short_metadata=short_values(trace.metadata),
            rebuilt=[replace(file, text="") for file in self._rebuilt],
        )

    def _fits_any_briefing(self) -> bool:
        """Whether even the briefing for a small context shows every action, so that no list of them is needed."""
        if len(self.files[SUMMARY_FILE]) > _LONG_SUMMARY_BYTES:
            return False
        return not self._briefing.endswith(ACTIONS_NOTICE) and estimate_tokens(self._briefing) <= LEAST_BRIEFING_TOKENS

    @cached_property
    def _leads(self) -> list[Lead]:
        return find_leads(LeadContext(self._trace, self._entries, self._actions))

    @cached_property
    def _briefing(self) -> str:
        sizes = {name: len(content) for name, content in self.files.items() if name != ACTIONS_FILE}
        return briefing(self._trace, self._entries, self._leads, self._rebuilt, sizes)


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
