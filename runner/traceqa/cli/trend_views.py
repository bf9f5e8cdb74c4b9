"""Printing a trend, for `trend` and `results --by`."""

import csv
import sys
from typing import Any

from traceqa.cli.output import out, print_json, print_table, say
from traceqa.core.text import one_line, visible
from traceqa.insights.tables import guarded
from traceqa.insights.trend import Trend, TrendPoint

_EXPLANATION = "In brackets: 95% intervals, which allow for any verdict on the unjudged traces."


def print_trend(trend: Trend, format: str) -> None:
    if format == "table":
        _print_tables(trend)
    elif format == "csv":
        _print_csv(trend)
    else:
        for point in trend.points:
            print_json(point.record())
    for note in trend.notes:
        say(note, "yellow")


def _print_tables(trend: Trend) -> None:
    """The rates have a table of their own, since one table would be too wide for a terminal."""
    heading = one_line(trend.key or "run", 100)
    if heading in ("traces", "reported", "corrected", *trend.agents):
        heading += " (key)"
    if trend.key is None:
        say(trend.title, "bold", out)
    scores = ([_name(point), point.traces, point.reported_text, point.corrected_text] for point in trend.points)
    print_table([heading, "traces", "reported", "corrected"], scores)
    if trend.agents:
        out.print()
        rates = ([_name(point), *(point.agents.get(agent) for agent in trend.agents)] for point in trend.points)
        print_table([heading, *trend.agents], rates)
    say(_EXPLANATION, "dim")


def _name(point: TrendPoint) -> str:
    name = point.run_id if point.key is None else point.label
    return f"{name} (unfinished)" if point.why_unfinished else name


def _print_csv(trend: Trend) -> None:
    rows = [_flat_row(point) for point in trend.points]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(sys.stdout)
    writer.writerow(guarded(visible(name)) for name in columns)
    for row in rows:
        values = (row.get(name) for name in columns)
        writer.writerow(guarded(visible(value)) if isinstance(value, str) else value for value in values)


def _flat_row(point: TrendPoint) -> dict[str, Any]:
    record = point.record()
    agents = record.pop("agents")
    for agent, figures in agents.items():
        record |= {f"{agent}.{name}": value for name, value in figures.items()}
    row = {}
    for name, value in record.items():
        if name == "corrected" or name.endswith("interval"):
            ends = value or {}
            row[f"{name}.low"] = ends.get("low")
            row[f"{name}.high"] = ends.get("high")
        else:
            row[name] = value
    return row
