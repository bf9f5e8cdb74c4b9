"""What the web app refuses."""

import re
from pathlib import Path

import httpx
import pytest

from tests.support import eventually, many
from tests.web.support import serve
from traceqa.web.server import _host_in_url


@pytest.fixture
def client(no_engine, start):
    with httpx.Client(base_url=serve(start, many(1), "--name", "n").url) as client:
        eventually(lambda: client.get("/runs/n/trace?id=t0").is_success)
        yield client


def test_other_sites_are_refused(client):
    assert "default-src 'none'" in client.get("/").headers["content-security-policy"]
    assert client.get("/", headers={"host": "rebound.example"}).status_code == 403
    origins = ["http://other.example", "null", "http://127.0.0.1:1", str(client.base_url).rstrip("/")]
    replies = [client.post("/runs/n/start", json={}, headers={"origin": origin}) for origin in origins]
    assert [reply.status_code for reply in replies] == [403, 403, 403, 200]
    assert client.post("/runs/n/start", content="{}", headers={"content-type": "text/plain"}).status_code == 400


def test_no_path_or_python_comes_from_the_browser(client):
    Path("secret.txt").write_text("private")
    Path("evil.py").write_text("open('ran', 'w')")
    for route in ("/static/..%2F..%2Fapi.py", "/runs/n/file?id=t0&named=../../../../secret.txt", "/runs/n/file?id=.."):
        assert client.get(route).status_code == 404
    assert client.post("/runs/n/columns", json={"agent": "evil.py:x", "data": ["worker"]}).status_code == 400
    client.post("/agents", json={"name": "a", "prompt": "?", "python": "evil.py:x"})
    assert not Path("ran").exists()


def test_a_traces_page_says_where_it_came_from(client):
    assert f"Source: {Path('traces.jsonl').resolve()}" in client.get("/runs/n/trace?id=t0").text


def test_bad_requests_get_a_page_that_says_why(client):
    for route in ("/runs/none", "/runs/n?page=-1", "/runs/n?sort=;", "/runs/n/task?id=x", "/analyses/x"):
        reply = client.get(route)
        assert reply.status_code in (400, 404) and "Back to the runs" in reply.text
    assert "No trace matches" in client.get("/runs/n", params={"q": "' OR 1=1 --"}).text


def test_beyond_loopback_a_token_is_demanded(no_engine, start):
    server = serve(start, "--host", "0.0.0.0")
    token = re.search(r"token=(\S+)", server.log.read_text())[1]
    with httpx.Client(base_url=server.url, follow_redirects=True) as client:
        routes = ["/", "/?token=wrong", f"/?token={token}", "/agents"]
        assert [client.get(route).status_code for route in routes] == [401, 401, 200, 200]


def test_a_token_in_base64_can_be_pasted_into_the_address(no_engine, start):
    with httpx.Client(base_url=serve(start, "--token", "a+b/c==").url, follow_redirects=True) as client:
        routes = ["/?token=a-b/c==", "/?token=a+b/c==", "/agents"]
        assert [client.get(route).status_code for route in routes] == [401, 200, 200]


def test_the_address_that_is_printed_has_the_listeners_family():
    hosts = ["0.0.0.0", "::", "::1"]
    assert [_host_in_url(host) for host in hosts] == ["127.0.0.1", "[::1]", "[::1]"]


def test_one_server_for_a_store_and_no_pruning_under_it(client, cli):
    assert "Another" in cli("serve", "--port", "0", code=2).err and "using this store" in cli("prune", code=2).err
