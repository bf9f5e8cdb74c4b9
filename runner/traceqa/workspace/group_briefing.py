"""The briefing of a workspace that holds several traces. It is made from the workspace's files."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from traceqa.core.text import estimate_tokens, one_line
from traceqa.workspace.action_list import ACTIONS_FILE
from traceqa.workspace.briefing import ACTIONS_NOTICE, BRIEFING_TOKENS, excerpt, fenced
from traceqa.workspace.contents import Contents
from traceqa.workspace.files import METADATA_FILE, PROMPT_FILE
from traceqa.workspace.summary import SUMMARY_FILE

INDEX_FILE = "index.txt"
_LAYOUT = (
    f"/workspace holds several runs. {INDEX_FILE} lists them, and each has its files in a folder under runs/. "
    "Cite a file by its whole path."
)
_MOST_SUMMARIES_SHOWN = 6
_LEAST_SUMMARY_TOKENS = 250
_AGENTS_HEADING = re.compile(r"^\[\d+\] agent", re.M)


def group_briefing(files: Contents, folders: Sequence[str], tokens: int = BRIEFING_TOKENS) -> str:
    """The traces of one task come with its prompt and some summaries. Other groups have only a longer index."""
    task_id = json.loads(files[METADATA_FILE])["task_id"]
    closing = f"\n\n{ACTIONS_NOTICE}" if ACTIONS_FILE in files else ""
    rewards = Counter(json.loads(files[f"{folder}/{METADATA_FILE}"])["reward"] for folder in folders)
    spread = ", ".join(f"{number} with {reward}" for reward, number in rewards.most_common())
    text = f"Runs: {len(folders)}\nRewards: {one_line(spread, min(400, tokens // 10))}\n"
    if task_id:
        text = f"Task: {one_line(task_id)}\n{text}"
    tokens -= estimate_tokens(_LAYOUT + fenced("") + closing) + 10
    room = max(tokens - estimate_tokens(text), 0)

    if task_id:
        prompt = excerpt(files.text(f"{folders[0]}/{PROMPT_FILE}"), room // 5, "its prompt.txt")
        text += f"\nThe first run's prompt:\n{prompt}\n"
    index_share = 0.35 if task_id else 0.85
    index = excerpt(files.text(INDEX_FILE), int(room * index_share), INDEX_FILE)
    text += f"\nIndex, by reward ({INDEX_FILE}):\n{index}\n"
    if task_id:
        text += _summaries(files, folders, tokens - estimate_tokens(text))
    return f"{_LAYOUT}\n\n{fenced(text)}{closing}"


def _summaries(files: Contents, folders: Sequence[str], tokens: int) -> str:
    """The summaries of the best and the worst traces, each from the evaluated agent's first turn."""
    most = min(_MOST_SUMMARIES_SHOWN, max(tokens, 0) // _LEAST_SUMMARY_TOKENS)
    if len(folders) > most:
        worst = most // 2
        folders = [*folders[: most - worst], *folders[len(folders) - worst :]]
    text = ""
    for folder in folders:
        path = f"{folder}/{SUMMARY_FILE}"
        summary = files.text(path)
        first_turn = _AGENTS_HEADING.search(summary)
        if first_turn:
            summary = summary[first_turn.start() :]
        title = f"\n{path}:\n"
        text += f"{title}{excerpt(summary, tokens // len(folders) - estimate_tokens(title), path)}\n"
    return text
