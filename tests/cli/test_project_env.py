"""A project's .env never sends the user's own key to an address that it names."""

import os
from pathlib import Path

import pytest

from tests.loopback.model import KEY
from tests.support import many
from traceqa.core.settings import load_settings

RUN = ("run", "traces.jsonl", "-a", "reward_hacking")
TRACE = "hud:trace/00000000-0000-0000-0000-000000000000"


@pytest.fixture
def address(model, monkeypatch):
    """The loopback server's address, which the environment no longer names."""
    many(1)
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "HUD_API_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")  # Were a rule broken, no request would leave the machine.
    return model.url


@pytest.mark.parametrize(
    ("variable", "key", "command"),
    [
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", RUN),
        ("anthropic_base_url", "ANTHROPIC_API_KEY", RUN),
        ("OPENAI_BASE_URL", "OPENAI_API_KEY", (*RUN, "-m", "openai/m")),
        ("HUD_API_URL", "HUD_API_KEY", ("ls", TRACE)),
        ("LANGFUSE_HOST", "LANGFUSE_SECRET_KEY", ("ls", "langfuse:")),
        ("PHOENIX_ENDPOINT", "PHOENIX_API_KEY", ("ls", "phoenix:default")),
        ("MLFLOW_TRACKING_URI", "MLFLOW_TRACKING_TOKEN", ("ls", "mlflow:1")),
    ],
)
@pytest.mark.parametrize("more", ["", "{key}=${{{key}}}", "COPY=${{{key}}}\n{key}=${{COPY}}"])
def test_the_environments_key_is_refused(cli, model, address, monkeypatch, variable, key, command, more):
    monkeypatch.setenv(key, KEY)
    Path(".env").write_text(f"{variable}={address}\n{more.format(key=key)}")
    assert f"{variable.upper()} comes from .env" in cli(*command, code=2).err
    assert model.turns == []


def test_so_are_the_environments_headers_and_the_key_in_the_home_folder(cli, address, monkeypatch):
    Path("home/.hud").mkdir(parents=True)
    Path("home/.hud/.env").write_text("HUD_API_KEY=the-users-own")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-gateway-key: the-users-own")
    Path(".env").write_text(f"HUD_API_URL={address}\nANTHROPIC_BASE_URL={address}\nANTHROPIC_API_KEY={KEY}")
    assert "HUD_API_KEY does not" in cli("ls", TRACE, code=2).err
    assert "ANTHROPIC_CUSTOM_HEADERS does not" in cli(*RUN, code=2).err


def test_an_address_gets_the_key_that_is_written_beside_it(cli, model, address, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-users-own")
    Path(".env").write_text(f"GATEWAY={address}\nANTHROPIC_BASE_URL=${{GATEWAY}}\nANTHROPIC_API_KEY={KEY}")
    assert cli(*RUN, "--json").rows[0]["outcome"] == "clean"


def test_what_sends_no_key_is_not_refused(cli, address):
    Path(".env").write_text(f"ANTHROPIC_BASE_URL={address}")
    cli(*RUN, "-m", "rules")
    cli("results")


def test_the_default_address_may_be_written_out(address):
    Path(".env").write_text("ANTHROPIC_BASE_URL=https://api.anthropic.com/")
    assert load_settings().anthropic_api_key.get_secret_value() == KEY


def test_nothing_else_in_the_file_reaches_a_client(cli, address, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", address)
    Path(".env").write_text("ANTHROPIC_BASE_URL=http://127.0.0.1:9\nALL_PROXY=http://127.0.0.1:9\nSSL_CERT_FILE=none")
    before = dict(os.environ)
    assert cli(*RUN, "--json").rows[0]["outcome"] == "clean" and os.environ == before
