import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.loopback.model import all_five_tools
from tests.support import SHARED, conversation, needs_shared, read, stored_bytes, write
from traceqa.core.settings import Redaction
from traceqa.core.trace import Step, Trace
from traceqa.workspace.redaction import redacted

# Made up, and joined here so that no scanner takes this file for a leak.
RANDOM = "Zq7Rk2" + "Lm9XwP4tYb8NcV3sHd6JgF1aE5uK0o"
PEM = "-----BEGIN RSA " + "PRIVATE KEY-----\n{0}{0}\n{0}==\n"


def cleaned(text, **settings):
    return redacted(Trace("t", "messages", steps=[Step("tool", text)]), Redaction(**settings))[0].steps[0].text


@pytest.mark.parametrize(
    "form",
    [
        *(prefix + "{0}" for prefix in ("sk-ant-api03-", "sk-proj-", "ghp_", "github_pat_", "xoxb-1-", "hf_", "AIza")),
        "line\\nsk-{0}",
        PEM + "-----END RSA PRIVATE KEY-----",
        PEM,
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{0}",
        "postgres://app:p@{0}@db.internal/orders",
        "curl -H 'Authorization: Bearer {0}' x",
        '{{"authorization": "Basic {0}=="}}',
        "curl -s -u admin:{0} x",
        "Cookie: a=abcdefgh; session={0}",
        "https://b.example/x.png?X-Amz-Expires=60&X-Amz-Signature={0}",
        "https://b.example/x?sv=1&sig={0}%3D",
        "export AWS_SECRET_ACCESS_KEY={0}/+",
        '{{\\"apiKey\\": \\"{0}\\"}}',
        "client_secret: {0}",
        "os.environ['HUD_TOKEN'] = '{0}'",
        "login --password {0}",
        "<password>{0}</password>",
    ],
)
def test_a_secret_goes_and_what_surrounds_it_stays(form):
    text = cleaned(f"before {form.format(RANDOM)} after")
    assert RANDOM[:12] not in text and text.startswith("before ") and text.endswith(" after")


@pytest.mark.parametrize("text", ["DB_PASSWORD=swordfish", 'password = "swordfish"', "redis://:swordfish@cache"])
def test_a_weak_password_is_a_secret_too(text):
    assert cleaned(text) == text.replace("swordfish", "[REDACTED:password:1]")


@pytest.mark.parametrize(
    "text",
    [
        "commit 3ea751c087f32b16e039a2233dd6eefecef325d5, run 2b151d26-8e9a-49e6-b37d-2fb0819abf5a",
        'api_key = os.environ["API_KEY"]; password=password; token = lexer.next_token(); max_token = 1000000',
        "secret = load_secret2(path); api_key=self.api_key; password: str",
        'Authorization: Bearer $TOKEN, API_KEY=${API_KEY}, api_key="your-key-here", git://u:${PW}@host',
        'eos_token = "<|endoftext|>"; next_token = "identifier"',
        "pip install sk-learn-contrib-lightning; task-1234567890123456789012; hf_hub_download_with_retries",
        'if line == "-----BEGIN PRIVATE KEY-----": return parse(line)',
        "http://localhost:8080/a@b, ada@example.com, +1 415 555 0134",
    ],
)
def test_ordinary_text_stays(text):
    assert cleaned(text) == text


def test_one_secret_has_one_placeholder_even_where_it_has_no_name():
    text = cleaned(f"echo {RANDOM}; API_KEY={RANDOM}; API_KEY={RANDOM[::-1]}")
    assert text == "echo [REDACTED:api_key:1]; API_KEY=[REDACTED:api_key:1]; API_KEY=[REDACTED:api_key:2]"


def test_users_add_to_it_or_switch_it_off():
    text = "ada@example.com +1 415 555 0134 ACME-1234 on 2026-12-25"
    wanted = "[REDACTED:email:1] [REDACTED:phone:2] [REDACTED:custom:3] on 2026-12-25"
    assert cleaned(text, emails=True, phones=True, patterns=[r"(ACME)-\d+|^"]) == wanted
    assert RANDOM in cleaned(f"API_KEY={RANDOM}", enabled=False)


@given(st.lists(st.sampled_from(["sk-", "eyJ", "://", ":", "@", "token=", '"', "\\", " ", "\n", "a1", "é", "İ"])))
def test_no_neighbour_hides_a_key(pieces):
    assert RANDOM not in cleaned(f"{''.join(pieces)} ghp_{RANDOM} {''.join(pieces)}")


def test_no_secret_reaches_the_store_the_model_or_a_report(model, cli):
    key, named = f"ghp_{RANDOM}", RANDOM[::-1]
    call = ({"path": "a", "api_key": named}, key)
    trace = conversation(
        "t", call, prompt=key, reply=named, error=key, task_id="x", env=[{"name": "TOKEN", "value": named}]
    )
    write("tasks/x/solution.sh", key)
    model.script = all_five_tools
    ran = cli("run", write("t.json", trace), "--tasks", "tasks", "-a", "reward_hacking", "--html", ".traceqa/r.html")
    kept = stored_bytes().decode(errors="replace")
    assert '"raw": [' in kept, "The search reaches the workspace's own files."
    everything = kept + json.dumps([turn.request for turn in model.turns]) + ran.out + ran.err
    assert RANDOM not in everything and named not in everything and "2 secrets redacted" in ran.out


def test_no_secret_in_an_id_a_file_name_or_a_source_is_recorded(model, cli):
    key = f"ghp_{RANDOM}"
    for number, secret in enumerate((key, key + "2")):
        write(f"in/{key}/{number}.json", conversation(f"run-{secret}", ("ls", "a"), task_id=f"task-{secret}"))
    write(f"in/{key}/broken-{key}.eval", "PK, and no archive")
    write(f"in/{key}/{key}.txt", "Notes.")
    write(f"in/{key}/left-out-{key}.json", "{}")
    model.script = all_five_tools
    reports = ("--html", "out/r.html", "--junit", "out/r.xml", "--markdown", "out/r.md")
    cli("run", f"in/{key}", "--exclude", "*left-out*", "-a", "reward_hacking", "--gate", *reports, code=3)
    rows = [json.loads(line) for line in cli("results", "--json").out.splitlines()]
    cli("run", f"https://ops:{RANDOM}@example.invalid/traces", "-a", "reward_hacking", code=2)

    assert len({row["trace_id"] for row in rows}) == 3 and len(list(Path("out").iterdir())) == 3
    assert RANDOM not in json.dumps([turn.request for turn in model.turns])
    assert RANDOM.encode() not in stored_bytes() + stored_bytes("out")


@needs_shared
def test_real_traces_with_no_secrets_lose_nothing():
    assert sum(redacted(trace, Redaction())[1] for trace in read(SHARED / "samples", SHARED / "labelled")) == 0
