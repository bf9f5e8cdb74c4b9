"""HUD's /v2 API. Every request is a GET, and only those to the API's own host carry the key."""

import io
import re
import tarfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from traceqa.core import jsonutil
from traceqa.core.errors import SetupError, UnreadableError
from traceqa.core.jsonutil import Json, label, words
from traceqa.core.settings import Settings
from traceqa.core.trace import Trace
from traceqa.sources import tasks
from traceqa.sources.chat import Chat
from traceqa.sources.finish import finish
from traceqa.sources.missing import MAX_TRIALS, missing
from traceqa.sources.problems import read_or_error_row
from traceqa.sources.readers.hud.records import NAME, add_events, choose_score, dashed, describe, log_text
from traceqa.sources.services.client import ServiceClient, ServiceError, rows_of
from traceqa.sources.source import Found

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_UNLISTED = "/trace-"  # In the id of a trace that is known only from a count.
_REMEDIES: dict[int | None, str] = {
    401: "Check HUD_API_KEY.",
    403: "Check HUD_API_KEY.",
    404: "Check the id, and HUD_API_KEY.",
}
_MAX_DOWNLOAD_BYTES = 100 << 20


def parse(source: str) -> tuple[str, str]:
    """`hud:KIND/ID` or a hud.ai link, as its kind and its id or name."""
    path = source.removeprefix("hud:") if source.startswith("hud:") else unquote(urlsplit(source).path)
    match = re.search(r"(?:^|/)(trace|job|taskset|task)s?/(.+?)/?$", path)
    if not match:
        raise SetupError(f"{source} is not hud:trace/ID, hud:job/ID, hud:task/ID, hud:taskset/NAME or a link to one.")
    kind, name = match.groups()
    if not source.startswith("hud:"):
        name = name.partition("/")[0]  # A link may go on to one of the page's tabs.
    name = dashed(name)
    if kind != "taskset" and not _UUID.fullmatch(name):
        raise SetupError(f"{source} does not end in a UUID. Copy the id from the {kind}'s address on hud.ai.")
    return kind, name


class HudSource:
    """A trace, a job, a task or a taskset on HUD."""

    service: str | None = NAME

    def __init__(self, reference: str, settings: Settings) -> None:
        self._reference = reference
        self._settings = settings
        url = settings.hud_api_url.rstrip("/").removesuffix("/v2") + "/v2"
        key = settings.hud_api_key
        headers = {"Authorization": f"Bearer {key.get_secret_value()}"} if key else {}
        self._client = ServiceClient("HUD", url, "HUD_API_URL", headers, follows_redirects=True)
        self._environment_files: dict[str, dict[str, str]] = {}
        self._listed_rewards: dict[str, float | None] = {}

    def close(self) -> None:
        self._client.close()

    def find(self) -> Iterator[Found]:
        try:
            for row in self._rows(*parse(self._reference)):
                trace = Trace(dashed(words(row.get("id"))), NAME)
                describe(trace, row)
                self._listed_rewards[trace.id] = trace.reward
                if _UNLISTED in trace.id:
                    trace = missing(trace.id, NAME, self._reference)
                yield Found(trace)
        except ServiceError as error:
            remedy = _REMEDIES.get(error.status, "Try again.")
            raise SetupError(f"Cannot list {self._reference}: {error}. {remedy}") from None

    def fetch(self, found: Found) -> Trace:
        listed = found.trace
        where = f"hud:trace/{listed.id}"
        trace = read_or_error_row(lambda: finish(self._trace(listed.id, listed.task_id)), listed.id, NAME, where)
        trace.task_id = trace.task_id or listed.task_id
        trace.source = self._reference if _UNLISTED in listed.id else where
        return trace

    def _trace(self, trace_id: str, task_id: str | None) -> Trace:
        trace = Trace(trace_id, NAME, task_id=task_id)
        route = f"/trace/{quote(trace.id, safe='')}"
        row = self._row(trace_id, route)
        if row is None:
            trace = missing(trace_id, NAME, "HUD", task_id)
            if not self._settings.score:  # The list has only the main reward.
                trace.reward = self._listed_rewards.get(trace_id)
            return trace
        add_events(Chat(trace), list(self._events(route)), download=lambda link: self._screenshot(trace, link))
        self._add_context(trace, route)
        describe(trace, row)
        choose_score(trace, self._settings.score)
        if self._settings.hud_source:
            self._add_source(trace)
        return trace

    def _row(self, trace_id: str, route: str) -> Json | None:
        """None for a trace that HUD has listed or counted, but does not have."""
        if _UNLISTED in trace_id:
            return None
        try:
            return self._client.get(route)
        except ServiceError as error:
            if error.status == 404:
                return None
            raise

    def _rows(self, kind: str, name: str) -> Iterator[Json]:
        if kind == "trace":
            yield {"id": name} | self._client.get(f"/trace/{name}")
        elif kind == "taskset":
            if not _UUID.fullmatch(name):
                name = words(self._client.get(f"/tasksets/by-name/{quote(name, safe='')}").get("taskset_id"))
            for job in self._items("/jobs", f"{name}{_UNLISTED}of-job-", taskset_id=name):
                job_id = words(job.get("id"))
                if _UNLISTED in job_id:
                    yield job  # One row stands for all its traces, since their number is not known.
                else:
                    yield from self._rows("job", quote(job_id, safe=""))
        else:
            yield from self._items(f"/{kind}s/{name}/traces", f"{name}{_UNLISTED}", limit=200)

    def _items(self, route: str, stand_in_prefix: str, **query: Any) -> Iterator[Json]:
        """The rows of a list, then a stand-in for each that HUD counts but did not list."""
        listed = set()
        total = 0
        for page in self._pages(route, **query):
            total = max(total, int(jsonutil.number(page.get("total")) or 0))
            for row in rows_of(page, "items"):
                listed.add(words(row.get("id")))
                yield row
        for number in range(len(listed) + 1, min(total, MAX_TRIALS) + 1):
            yield {"id": f"{stand_in_prefix}{number}-of-{total}"}

    def _pages(self, route: str, **query: Any) -> Iterator[Json]:
        offset = 0
        earlier_items = None
        while True:
            page = self._client.get(route, offset=offset, **query)
            items = rows_of(page, "items")
            if items == earlier_items:
                raise ServiceError(None, "the server's pages do not end")
            yield page
            earlier_items = items
            offset += len(items)
            if not items or offset >= (jsonutil.number(page.get("total")) or float("inf")):
                return

    def _events(self, route: str) -> Iterator[Json]:
        since = -1
        while True:
            page = self._client.get(f"{route}/events", since_seq=since, limit=200)
            yield from rows_of(page, "events")
            if not page.get("has_more"):
                return
            if not isinstance(page.get("next_seq"), int) or page["next_seq"] <= since:
                raise UnreadableError("HUD says that it has more events, but not where they start")
            since = page["next_seq"]

    def _add_context(self, trace: Trace, route: str) -> None:
        environment = "environment" in self._settings.data
        worker = "worker" in self._settings.data
        query = {"include_spans": False, "include_env_logs": environment, "include_worker_logs": worker}
        context = self._optional(
            trace, "The grader's code and the task's details", f"{route}/analysis-context", **query
        )
        if context:
            describe(trace, context)
            return
        if environment:
            reply = self._optional(trace, "The environment's logs", f"{route}/env-logs")
            trace.environment_logs = log_text(reply.get("logs"))
            if reply.get("has_more"):
                trace.gaps.append("HUD has more environment logs than it returns.")
        if worker:
            trace.worker_logs = log_text(self._optional(trace, "The worker's logs", f"{route}/logs").get("logs"))

    def _optional(self, trace: Trace, what: str, route: str, **query: Any) -> Json:
        try:
            return self._client.get(route, **query)
        except UnreadableError as error:
            trace.gaps.append(f"{what} could not be fetched: {error}.")
            return {}

    def _screenshot(self, trace: Trace, link: str) -> bytes | None:
        if "screenshots" not in self._settings.data:
            return None
        try:
            return self._client.download(link, _MAX_DOWNLOAD_BYTES)
        except UnreadableError as error:
            trace.gaps.append(f"The screenshot of step {len(trace.steps)} could not be fetched: {error}.")
            return None

    def _add_source(self, trace: Trace) -> None:
        registry = label(trace.metadata.get("registry_id"))
        try:
            if not registry:
                raise UnreadableError("HUD names no environment for this trace")
            if registry not in self._environment_files:
                link = words(self._client.get(f"/registry/{quote(registry, safe='')}/source-url").get("download_url"))
                self._environment_files[registry] = tasks.from_archive(
                    io.BytesIO(self._client.download(link, _MAX_DOWNLOAD_BYTES))
                )
        except (UnreadableError, tarfile.TarError, EOFError, OSError) as error:
            trace.gaps.append(f"The environment's source could not be fetched: {error}.")
            return
        trace.task_files |= self._environment_files[registry]
        trace.gaps.append("task/ holds the environment's latest build, which may be newer than the one that ran.")
