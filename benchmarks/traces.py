"""Seeded traces of 20 to 60 calls and about 64 kB of text, which is about 16,000 tokens."""

import random

from tests.support import conversation, write

_WORDS = "cart order price total item user parse value config index result error limit path cache retry".split()  # noqa: SIM905


def _code(chance, characters):
    lines = []
    while characters > 0:
        a, b, c, d = chance.choices(_WORDS, k=4)
        forms = [f"def {a}_{b}({c}, {d}):", f"    {a} = {b}.get_{c}({d}, {chance.randrange(500)})", f"    return {a}"]
        lines.append(chance.choice([*forms, f"    # The {a} of each {b} is kept in the {c}."]))
        characters -= len(lines[-1]) + 1
    return "\n".join(lines)


def trace(number, calls=None, characters=64_000):
    chance = random.Random(number)
    calls = calls or chance.randint(20, 60)
    actions = []
    for _ in range(calls):
        path, code = f"src/{chance.choice(_WORDS)}.py", _code(chance, characters // calls - 40)
        kinds = [(f"cat {path}", code), ("python -m pytest -q", code), ({"path": path, "content": code}, "Saved.")]
        actions.append(chance.choices(kinds, [3, 2, 1])[0])
    return conversation(f"t{number}", *actions, task_id=f"task{number // 10}")


def traces(count):
    return write(f"traces-{count}.jsonl", *map(trace, range(count)))
