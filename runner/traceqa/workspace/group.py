"""Preparing one workspace that holds several traces side by side, with an index."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from traceqa.core.text import count, digest, folder_name, one_line
from traceqa.workspace.action_list import ACTIONS_FILE, action_list, distinct_actions
from traceqa.workspace.contents import Contents, MemoryContents
from traceqa.workspace.files import METADATA_FILE, PROMPT_FILE, read_steps
from traceqa.workspace.group_briefing import INDEX_FILE, group_briefing
from traceqa.workspace.leads import Lead
from traceqa.workspace.prepare import code_digest
from traceqa.workspace.stored import GroupWorkspace, TraceWorkspace
from traceqa.workspace.summary import SUMMARY_FILE

_SUMMARY_FILES = (SUMMARY_FILE, PROMPT_FILE, METADATA_FILE)
_MOST_LEADS = 100


@dataclass(frozen=True)
class Member:
    """One trace of a group."""

    workspace: TraceWorkspace
    verdicts: str | None = None  # A member with verdicts brings only its summary, and not all its files.

    @property
    def folder(self) -> str:
        return f"runs/{folder_name(self.workspace.trace_id)}"

    @cached_property
    def metadata(self) -> Any:
        return json.loads(self.workspace.files[METADATA_FILE])

    def file_names(self) -> list[str]:
        """The files that it brings to the group."""
        return [name for name in self.workspace.files if self.verdicts is None or name in _SUMMARY_FILES]


class _GatheredContents(Contents):
    """A group's files. Those of its members are read only when they are asked for, as they may not fit in memory."""

    def __init__(self, own_files: Contents, members: Sequence[Member]) -> None:
        self._places = {name: (own_files, name) for name in own_files}
        for member in members:
            for name in member.file_names():
                self._places[f"{member.folder}/{name}"] = (member.workspace.files, name)
        self._sizes = {path: files.sizes[name] for path, (files, name) in self._places.items()}

    @property
    def sizes(self) -> Mapping[str, int]:
        return self._sizes

    def __getitem__(self, path: str) -> bytes:
        files, name = self._places[path]
        return files[name]


def group_key(members: Sequence[Member], task_id: str | None) -> str:
    """A key that changes whenever `gather` might write something else."""
    contents = sorted(f"{member.workspace.digest} {member.verdicts}" for member in members)
    return digest(code_digest(), task_id or "", *contents)


def gather(members: Sequence[Member], task_id: str | None) -> GroupWorkspace:
    """The members' files side by side, with the highest reward first in the index."""
    members = sorted(members, key=lambda member: (-(member.metadata["reward"] or 0), member.folder))
    index = "".join(_index_line(member) for member in members)
    texts = {INDEX_FILE: index, METADATA_FILE: json.dumps({"task_id": task_id, "runs": len(members)})}
    for member in members:
        if member.verdicts is not None:
            texts[f"{member.folder}/verdicts.txt"] = member.verdicts

    with_steps = [member for member in members if member.verdicts is None]
    actions = distinct_actions((member.folder, read_steps(member.workspace.files)) for member in with_steps)
    if actions:
        texts[ACTIONS_FILE] = action_list(actions)

    files = {name: text.encode() for name, text in texts.items()}
    gathered = _GatheredContents(MemoryContents(files), members)
    briefing = group_briefing(gathered, [member.folder for member in members])
    own_digest = digest(briefing, *files, *files.values())
    return GroupWorkspace(
        files=gathered,
        digest=digest(own_digest, *(member.workspace.digest for member in members)),
        file_count=len(gathered),
        byte_count=sum(gathered.sizes.values()),
        briefing=briefing,
        leads=_leads_of_rewarded(members),
        members={member.folder: member.workspace.trace_id for member in members},
    )


def _leads_of_rewarded(members: Sequence[Member]) -> list[Lead]:
    """The leads of the traces that got a reward, with their paths in the group."""
    leads = []
    for member in members:
        if member.workspace.rewarded:
            for lead in member.workspace.leads:
                leads.append(lead.model_copy(update={"file": f"{member.folder}/{lead.file}"}))
    return leads[:_MOST_LEADS]


def _index_line(member: Member) -> str:
    remark = member.verdicts or member.metadata["error"] or ""
    if not remark and member.workspace.leads:
        remark = f"hint: {member.workspace.leads[0].note}"
    columns = [
        member.folder,
        f"reward {member.metadata['reward']}",
        member.metadata["status"],
        count(len(member.workspace.turns), "turn"),
        one_line(remark, 160),
    ]
    return "  ".join(column for column in columns if column) + "\n"
