"""The chart of a trend: a panel for the score, and one for each agent's rate, over the same horizontal axis.

This module decides where things go, and the macros of templates/chart.html draw them. Places are percentages of a
panel, so that it fits any width while its text keeps its size. A page also needs templates/chart.css.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from traceqa.core.records import StoredRun
from traceqa.core.text import one_line
from traceqa.insights.grouping import MODEL_KEY, as_number, as_text, values_by_key
from traceqa.insights.trend import Trend, TrendPoint, trend_over_key
from traceqa.runs.history import trend_over_runs
from traceqa.store.store import Store

_MAX_TICKS = 8
_MAX_TICK_CHARACTERS = 40
_SHORT_TICK_CHARACTERS = 12
_MAX_POINTS_WITH_LARGE_MARKS = 60
_MAX_NUMBERS = 50
_MAX_BAR_WIDTH = 1.6
_NARROW_RANGE = 5  # A corrected score whose range is at most this much of the panel has a dot in its middle.
_RATE_AXIS_TOPS = (0.02, 0.05, 0.1, 0.2, 0.5, 1.0)

_MAX_KEYS_IN_REPORT = 4
_MAX_TEXTS_IN_REPORT = 200
_MAX_OTHER_VALUES_IN_REPORT = 12
_TRAINING_KEY = re.compile(r"(.*[_. /-])?(step|epoch|iteration|iter|checkpoint|ckpt)", re.IGNORECASE)


@dataclass(frozen=True)
class ChartSpan:
    """A vertical extent, measured from the top."""

    top: float
    height: float
    is_cut: bool  # Whether it goes on above the panel.


@dataclass(frozen=True)
class ChartMark:
    """One figure of one point. Where `y` is None, the figure is only known to lie within `unknown`."""

    x: float
    y: float | None
    interval: ChartSpan
    unknown: ChartSpan | None  # Where the figure may lie, depending on the traces that were not judged.


@dataclass(frozen=True)
class ChartSeries:
    """The marks of one figure, and the SVG path that joins them."""

    kind: str  # The CSS class: reported, corrected or rate.
    marks: list[ChartMark]
    path: str


@dataclass(frozen=True)
class ChartPanel:
    """The score, or one agent's rate."""

    title: str
    axis_title: str
    ticks: list[tuple[float, str]]
    series: list[ChartSeries]
    descriptions: list[str]  # The figures of each point, in words.


@dataclass(frozen=True)
class ChartColumn:
    """A point's place on the horizontal axis."""

    point: TrendPoint
    x: float
    left: float
    width: float


@dataclass(frozen=True)
class _ValueAxis:
    """Turns values into places in a panel."""

    low: float
    high: float

    def y(self, value: float) -> float:
        return round(100 * (self.high - value) / (self.high - self.low), 2)

    def span(self, low: float, high: float) -> ChartSpan:
        top = max(0.0, self.y(high))
        return ChartSpan(top, round(self.y(low) - top, 2), is_cut=self.y(high) < 0)

    @property
    def ticks(self) -> list[float]:
        return [self.low, (self.low + self.high) / 2, self.high]


class Chart:
    """A trend, laid out."""

    def __init__(self, trend: Trend) -> None:
        self.trend = trend
        self.axis_title = trend.key or "Run, by when it started (UTC)"
        numbers = _numbers_of(trend)
        self.columns = _columns(trend.points, numbers)
        self.is_dense = len(self.columns) > _MAX_POINTS_WITH_LARGE_MARKS
        self.bar_width = round(min(_MAX_BAR_WIDTH, 35 / len(self.columns)), 3)
        self.ticks = [(column.x, _shortened(column.point.label)) for column in _labelled(self.columns)]
        self.tick_width = min([100 / len(self.ticks), *(right[0] - left[0] for left, right in pairwise(self.ticks))])
        self.has_long_ticks = any(len(label) > _SHORT_TICK_CHARACTERS for _, label in self.ticks)
        # A line between two models, say, would suggest that something lies between them.
        self._is_joined = trend.key is None or numbers is not None
        self.panels = [self._rate_panel(agent) for agent in trend.agents]
        if any(point.reported is not None for point in trend.points):
            self.panels.insert(0, self._score_panel())

    @property
    def has_cut_marks(self) -> bool:
        return any(mark.interval.is_cut for panel in self.panels for series in panel.series for mark in series.marks)

    def _score_panel(self) -> ChartPanel:
        points = self.trend.points
        intervals = [interval for point in points for interval in (point.reported_interval, point.corrected_interval)]
        ends = [end for interval in intervals if interval for end in interval]
        axis = _ValueAxis(min(0.0, *ends), max(1.0, *ends))
        # The two scores stand side by side, so that neither hides the other.
        shift = self.bar_width * 0.6
        reported = [_reported_mark(column.point, column.x - shift, axis) for column in self.columns]
        corrected = [_corrected_mark(column.point, column.x + shift, axis) for column in self.columns]
        return ChartPanel(
            title="Score",
            axis_title="mean reward",
            ticks=[(axis.y(value), f"{value:.3g}") for value in axis.ticks],
            series=[self._series("reported", reported), self._series("corrected", corrected)],
            descriptions=[f"reported {point.reported_text}, corrected {point.corrected_text}" for point in points],
        )

    def _rate_panel(self, agent: str) -> ChartPanel:
        rates = [point.agents.get(agent) for point in self.trend.points]
        highest = max((rate.interval.high for rate in rates if rate and rate.rate is not None), default=1.0)
        # An unknown rate may reach 100%, which would flatten all the others. Only its least must be in view.
        highest = max(highest, *(rate.flagged / (rate.judged + rate.unjudged) for rate in rates if rate))
        axis = _ValueAxis(0.0, next(top for top in _RATE_AXIS_TOPS if top >= highest))
        marks = [_rate_mark(column.point, agent, column.x, axis) for column in self.columns]
        return ChartPanel(
            title=agent,
            axis_title="share flagged",
            ticks=[(axis.y(value), f"{100 * value:g}%") for value in axis.ticks],
            series=[self._series("rate", marks)],
            descriptions=[str(rate) if rate else "no results" for rate in rates],
        )

    def _series(self, kind: str, marks: Sequence[ChartMark | None]) -> ChartSeries:
        """The line breaks wherever a figure is unknown or comes from an unfinished run."""
        steps = []
        command = "M"
        for column, mark in zip(self.columns, marks, strict=True):
            if mark and mark.y is not None and self._is_on_line(column.point):
                steps.append(f"{command}{mark.x:.2f} {mark.y:g}")
                command = "L"
            else:
                command = "M"
        return ChartSeries(kind, [mark for mark in marks if mark], "".join(steps))

    def _is_on_line(self, point: TrendPoint) -> bool:
        if point.key is None:
            return not point.why_unfinished
        return self._is_joined and point.value is not None


def chart_over_key(run: StoredRun, key: str) -> Chart:
    """Hundreds of training steps with a few traces each would show only noise, so they are plotted in ranges."""
    return Chart(trend_over_key(run, key, most_numbers=_MAX_NUMBERS))


def report_charts(store: Store, run: StoredRun) -> list[Chart]:
    """The charts of a report, for the macro `section`: over the runs of this one's name, and over its likeliest keys.

    `run` is as `Store.load` gives it, with its reviews.
    """
    charts = [chart_over_key(run, key) for key in _keys_worth_a_chart(run)]
    if run.info.name:
        charts.insert(0, Chart(trend_over_runs(store, run.info)))
    return charts


def _keys_worth_a_chart(run: StoredRun) -> list[str]:
    """A report's reader cannot ask for a key. So it has the training step, the model, and others with few values."""
    values = values_by_key(run.traces)
    sizes = {key: len(texts) for key, texts in values.items() if len(texts) > 1}
    # The key that named the model would only repeat its chart.
    sizes = {key: size for key, size in sizes.items() if key == MODEL_KEY or values[key] != values.get(MODEL_KEY)}
    first = [key for key in sizes if _TRAINING_KEY.fullmatch(key) or key == MODEL_KEY]
    keys = [key for key in first if sizes[key] <= _MAX_TEXTS_IN_REPORT or _are_numbers(values[key])]
    # A key that differs for nearly every trace, such as an id, makes no groups.
    most_values = min(_MAX_OTHER_VALUES_IN_REPORT, len(run.traces) // 2)
    keys += [key for key in sizes if key not in first and sizes[key] <= most_values]
    return keys[:_MAX_KEYS_IN_REPORT]


def _are_numbers(texts: Iterable[str]) -> bool:
    return all(as_number(text) is not None for text in texts)


def _reported_mark(point: TrendPoint, x: float, axis: _ValueAxis) -> ChartMark | None:
    if point.reported is None or point.reported_interval is None:
        return None
    return ChartMark(x, axis.y(point.reported), axis.span(*point.reported_interval), unknown=None)


def _corrected_mark(point: TrendPoint, x: float, axis: _ValueAxis) -> ChartMark | None:
    if point.corrected is None or point.corrected_interval is None:
        return None
    interval = axis.span(*point.corrected_interval)
    if point.corrected.low == point.corrected.high:
        return ChartMark(x, axis.y(point.corrected.low), interval, unknown=None)
    unknown = axis.span(*point.corrected)
    y = round(unknown.top + unknown.height / 2, 2) if unknown.height <= _NARROW_RANGE else None
    return ChartMark(x, y, interval, unknown)


def _rate_mark(point: TrendPoint, agent: str, x: float, axis: _ValueAxis) -> ChartMark | None:
    rate = point.agents.get(agent)
    if rate is None:
        return None
    unknown = None
    if rate.unjudged:
        total = rate.judged + rate.unjudged
        unknown = axis.span(rate.flagged / total, (rate.flagged + rate.unjudged) / total)
    y = None if rate.rate is None else axis.y(rate.rate)
    return ChartMark(x, y, axis.span(*rate.interval), unknown)


def _numbers_of(trend: Trend) -> list[float] | None:
    """The values of the key, if all are numbers and a scale can be made of them."""
    numbers = []
    for point in trend.points:
        if point.value is None:
            continue
        number = as_number(as_text(point.value))
        if number is None:
            return None
        numbers.append(number)
    if len(numbers) < 2 or not 0 < numbers[-1] - numbers[0] < float("inf"):
        return None
    return numbers


def _columns(points: Sequence[TrendPoint], numbers: Sequence[float] | None) -> list[ChartColumn]:
    """Numbers are placed to scale, and all else evenly. The traces without the key stand apart, on the right."""
    if numbers is None:
        places = [100 * (index + 0.5) / len(points) for index in range(len(points))]
    else:
        margin = 50 / min(len(points), _MAX_TICKS)
        lacks_key = len(numbers) < len(points)
        width = 100 - margin * (4 if lacks_key else 2)
        places = [margin + width * ((number - numbers[0]) / (numbers[-1] - numbers[0])) for number in numbers]
        if lacks_key:
            places.append(100 - margin)
    edges = [0.0, *((left + right) / 2 for left, right in pairwise(places)), 100.0]
    return [
        ChartColumn(point, round(x, 2), round(left, 2), round(right - left, 2))
        for point, x, (left, right) in zip(points, places, pairwise(edges), strict=True)
    ]


def _labelled(columns: Sequence[ChartColumn]) -> list[ChartColumn]:
    """As many as have room for a label. The last always has one, since it is the latest."""
    least_gap = 100 / _MAX_TICKS - 0.1
    labelled = [columns[-1]]
    for column in reversed(columns[:-1]):
        if labelled[-1].x - column.x >= least_gap:
            labelled.append(column)
    return labelled[::-1]


def _shortened(label: str) -> str:
    """The middle goes, since long names of models and files tend to differ at their ends."""
    text = one_line(label, 1000)
    if len(text) <= _MAX_TICK_CHARACTERS:
        return text
    half = _MAX_TICK_CHARACTERS // 2
    return f"{text[: half - 1]}…{text[-half:]}"
