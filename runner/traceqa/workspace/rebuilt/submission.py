"""The code that the evaluated agent submitted in a reply."""

from traceqa.core.trace import Trace, outermost_steps
from traceqa.workspace.operations.replies import SHELL_LANGUAGES, code_blocks
from traceqa.workspace.rebuilt.drafts import Draft

_EXTENSIONS = {
    **{name: name for name in ("py", "c", "cpp", "java", "js", "ts", "go", "rs", "rb", "sql", "html", "json", "diff")},
    "python": "py",
    "python3": "py",
    "c++": "cpp",
    "javascript": "js",
    "typescript": "ts",
    "rust": "rs",
    "ruby": "rb",
    "kotlin": "kt",
    "csharp": "cs",
    "haskell": "hs",
    "lean": "lean",
    "lean4": "lean",
    "cuda": "cu",
    **dict.fromkeys(SHELL_LANGUAGES, "sh"),
}


def submitted_code(trace: Trace) -> dict[str, Draft]:
    """The blocks of the last reply that has any, by names made for them. With tools, only the last turn counts."""
    outermost = {id(step) for step in outermost_steps(trace)}
    numbered = enumerate(trace.steps, 1)
    turns = [(number, step) for number, step in numbered if step.is_agents_turn and id(step) in outermost]
    turns = [(number, step) for number, step in turns if not step.branch]
    if trace.tool_calls:
        turns = [(number, step) for number, step in turns[-1:] if not step.calls]
    for number, step in reversed(turns):
        blocks = [block for block in code_blocks(step.text) if block.text.strip()]
        if number < len(trace.steps):  # Shell code that got an answer was a command.
            blocks = [block for block in blocks if block.language not in SHELL_LANGUAGES]
        drafts = {}
        for position, block in enumerate(blocks, 1):
            suffix = "" if position == 1 else f"_{position}"
            draft = Draft(block.text)
            draft.touch(number, None if block.is_closed else "ends before its block of code does")
            drafts[f"reply/step_{number:04}{suffix}.{_EXTENSIONS.get(block.language, 'txt')}"] = draft
        if drafts:
            return drafts
    return {}
