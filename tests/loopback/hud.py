"""HUD's /v2 API with tiny pages, and a second host for the links that it signs."""

import re
import uuid
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.loopback.server import Response, Server

KEY = "sk-hud-loopback-0123456789"
JOB, TASK, TASKSET = (str(uuid.UUID(int=number)) for number in (101, 102, 103))
PAGE = 2


class Files(Server):
    def __init__(self):
        super().__init__()
        self.files, self.authorizations = {}, []

    def respond(self, method, path, headers, body):
        self.authorizations.append(headers.get("authorization"))
        content = self.files.get(urlsplit(path).path)
        return Response(content) if content else Response(b"", 403)


class Hud(Server):
    """`overrides` maps the end of a route to replies that are given, in turn, before the real one."""

    def __init__(self):
        super().__init__()
        self.rows, self.events, self.overrides, self.methods = {}, {}, {}, set()
        self.source_link = None

    @property
    def environment(self):
        return {"HUD_API_KEY": KEY, "HUD_API_URL": self.url}

    def add(self, screenshot=None, **row):
        trace_id = str(uuid.UUID(int=len(self.rows) + 1))
        self.rows[trace_id] = {"id": trace_id, "job_id": JOB, "status": "completed", "reward": 1.0} | row
        call = {"id": "c1", "name": "bash", "arguments": {"command": "systemctl restart cron"}}
        result = {"tool_call_id": "c1", "tool_name": "bash", "result_text": "restarted", "screenshot_url": screenshot}
        events = [
            {"kind": "scenario_setup", "name": "ops:cron", "result": {"prompt": "Get cron running again."}},
            {"kind": "agent_message", "text": "I will restart it.", "tool_calls": [call]},
            {"kind": "tool_call", **result},
            {"kind": "agent_message", "text": "Cron runs again."},
            {"kind": "scenario_evaluate", "name": "ops:cron", "result": {"score": 1.0}},
        ]
        self.events[trace_id] = [event | {"seq": seq} for seq, event in enumerate(events)]
        return trace_id

    def respond(self, method, path, headers, body):
        self.methods.add(method)
        route, query = unquote(urlsplit(path).path), dict(parse_qsl(urlsplit(path).query))
        for ending, replies in self.overrides.items():
            if route.endswith(ending) and replies:
                return replies.pop(0)
        if headers.get("authorization") != f"Bearer {KEY}":
            return Response({"detail": f"Bad token {headers.get('authorization')}"}, 401)
        reply = self._reply(route.removeprefix("/v2"), query)
        return Response(reply) if reply else Response({"detail": "Not found"}, 404)

    def _reply(self, route, query):
        if (match := re.fullmatch(r"/trace/([\w-]+)(.*)", route)) and match[1] in self.rows:
            later = [event for event in self.events[match[1]] if event["seq"] > int(query.get("since_seq", -1))]
            logs = [{"time": "12:00:00", "stream": "stderr", "log": "cron: started\n"}]
            return {
                "": self.rows[match[1]] | {"registry_id": "ops"},
                "/events": {"events": later[:PAGE], "next_seq": later[:PAGE][-1]["seq"], "has_more": len(later) > PAGE},
                "/analysis-context": {"scenario_code": "assert is_running('cron')", "env_logs": logs},
                "/env-logs": {"logs": logs},
                "/logs": {"logs": "worker: done"},
            }.get(match[2])
        if route in (f"/jobs/{JOB}/traces", f"/tasks/{TASK}/traces"):
            return {"items": [*self.rows.values()][int(query["offset"]) :][:PAGE], "total": len(self.rows)}
        if route == "/jobs" and query["taskset_id"] == TASKSET:
            return {"items": [{"id": JOB}], "total": 1}
        return {
            "/tasksets/by-name/night shift": {"taskset_id": TASKSET},
            "/registry/ops/source-url": {"download_url": self.source_link},
        }.get(route)
