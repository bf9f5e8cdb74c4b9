"""Results as flat rows, for a spreadsheet or a data frame."""

import csv
import json
from collections.abc import Iterable
from typing import IO, Any

from traceqa.core.records import Analysis, RunInfo
from traceqa.core.text import visible
from traceqa.insights.tables import guarded

_COLUMNS = (
    "analysis_id", "run_id", "agent", "trace_id", "task_id", "reward", "outcome", "reason", "detail", "kind",
    "coverage", "model", "turns", "cost_usd", "seconds", "cached",
)  # fmt: skip
# These follow all the columns of the first release, which so keep their places.
_LAST_COLUMNS = ("source", "evaluated_model", "metadata", "agent_version", "proof")


def flat_row(analysis: Analysis) -> dict[str, Any]:
    last_values = analysis.model_dump(include=set(_LAST_COLUMNS))
    return {
        **{name: getattr(analysis, name) for name in _COLUMNS},
        **_tokens(analysis),
        "evidence": "\n".join(f"{evidence.place}: {evidence.quote}" for evidence in analysis.evidence),
        **{f"verdict.{name}": value for name, value in (analysis.verdict or {}).items()},
        **{name: last_values[name] for name in _LAST_COLUMNS},
    }


def _tokens(analysis: Analysis) -> dict[str, int | None]:
    """A count that leaves turns out is not given, since a row has no place to say so."""
    tokens = analysis.usage.model_dump()
    if analysis.turns_without_usage:
        return dict.fromkeys(tokens)
    return tokens


def write_csv(run: RunInfo, analyses: Iterable[Analysis], file: IO[str]) -> None:
    """Rows are written as they come, so the columns are taken from the run's agents, not from the verdicts."""
    common_columns = [name for name in flat_row(Analysis(run_id="", agent="")) if name not in _LAST_COLUMNS]
    verdict_columns = dict.fromkeys(f"verdict.{name}" for agent in run.agents for name in agent.fields)
    writer = csv.DictWriter(file, [*common_columns, *verdict_columns, *_LAST_COLUMNS], extrasaction="ignore")
    writer.writeheader()
    for analysis in analyses:
        writer.writerow({name: _cell(value) for name, value in flat_row(analysis).items()})


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return visible(json.dumps(value, ensure_ascii=False))
    return guarded(visible(value)) if isinstance(value, str) else value
