"""The record of a file that the evaluated agent wrote."""

from dataclasses import dataclass

FILES_FOLDER = "files"
FILES_INDEX = "files_index.txt"
MOST_FILES = 2000


@dataclass(frozen=True)
class RebuiltFile:
    """The last version of one file, as far as the trace shows it."""

    path: str  # In the workspace, such as files/app/main.py.
    original_path: str | None  # As the agent knew it, and untrusted. None for code that was submitted in a reply.
    steps: tuple[int, ...]  # Those that touched it, in order.
    text: str
    doubt: str | None = None  # Why the real file may differ, as in "step 12 ran sed on it".
