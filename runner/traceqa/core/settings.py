"""Settings: flags first, then the environment and .env, then traceqa.toml."""

import os
import re
import tomllib
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from traceqa.core import logs
from traceqa.core.errors import SetupError, explain
from traceqa.core.project_env import ProjectEnv, WithheldKey, in_environment, why_not_sent
from traceqa.core.store_location import DEFAULT_STORE, PROJECT_ENV_FILE, PROJECT_FILE, user_env_file
from traceqa.core.trace import ALL_DATA, Data

DEFAULT_MODEL = "claude-sonnet-5-6"
RULES = "rules"
HIGH_EFFORTS = ("high", "xhigh", "max")
# By the variable of each address: that of its key, and those of other secrets that its SDK reads by itself.
_SECRETS_SENT_TO = {
    "ANTHROPIC_BASE_URL": ("ANTHROPIC_API_KEY", "ANTHROPIC_CUSTOM_HEADERS"),
    "OPENAI_BASE_URL": ("OPENAI_API_KEY", "OPENAI_CUSTOM_HEADERS"),
    "HUD_API_URL": ("HUD_API_KEY",),
}


class Table(BaseModel):
    """A table in a user's TOML file, where a mistyped key must not go unnoticed."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Price(Table):
    """US dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float = Field(ge=0)
    cache_write: float = Field(ge=0)
    long_prompt_tokens: int | None = None  # A longer prompt multiplies every price by the factor.
    long_prompt_factor: float = Field(1, ge=1)


class SandboxSettings(Table):
    """The `[sandbox]` table: the container's image, runtime and limits."""

    runtime: str | None = None
    base_image: str = "debian:bookworm-slim"  # "bootstrap" builds one from Debian's packages and asks no registry.
    memory_mb: int = Field(512, ge=64)
    cpus: float = Field(1, gt=0)
    pids: int = Field(128, ge=32)
    command_seconds: float = Field(30, gt=0)


class WatchSettings(Table):
    """The `[watch]` table: how sources are followed while an eval writes to them."""

    poll_seconds: float = Field(2, gt=0)
    quiet_seconds: float = Field(120, ge=0)  # How long a trace with no grade and no error must rest to count as done.


class Columns(Table):
    """The `[columns]` table: where the rows of Parquet and JSON Lines files hold the parts of a trace."""

    conversation: str | None = Field(None, min_length=1)
    id: str | None = Field(None, min_length=1)
    task: str | None = Field(None, min_length=1)
    reward: str | None = Field(None, min_length=1)


class Redaction(Table):
    """The `[redact]` table: what is removed from a trace before it is stored or shown to a model."""

    enabled: bool = True
    emails: bool = False
    phones: bool = False
    patterns: tuple[re.Pattern[str], ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_a_switch(cls, value: Any) -> Any:
        return {"enabled": value} if isinstance(value, bool | int | str) else value


def _split_names(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    return sorted({name.lower() for item in names for name in str(item).replace(",", " ").split()})


DataNames = Annotated[tuple[Data, ...], NoDecode, BeforeValidator(_split_names), Field(min_length=1)]


def _split_globs(value: Any) -> Any:
    """An environment variable holds its globs in one text, separated by commas."""
    if isinstance(value, str):
        return [glob.strip() for glob in value.split(",") if glob.strip()]
    return value


Globs = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_globs)]


class Settings(BaseSettings):
    """Every setting. Use `load_settings`, which also reads traceqa.toml and explains mistakes."""

    model_config = SettingsConfigDict(
        env_prefix="TRACEQA_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        env_file_encoding="utf-8-sig",
        extra="ignore",  # A .env file holds other programs' variables too.
        allow_inf_nan=False,
        str_strip_whitespace=True,
    )

    store: Path = DEFAULT_STORE
    jobs: int = Field(8, ge=1, le=1024)
    max_cost: float | None = Field(None, ge=0)

    model: str | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    verify: bool = False
    verify_model: str | None = None
    max_turns: int = Field(30, ge=1)
    max_seconds: float = Field(900, gt=0)
    max_context_tokens: int = Field(150_000, ge=1000)
    max_output_tokens: int = Field(8192, ge=256)  # Unless it is given, models/effort.py raises it for high effort.
    request_seconds: float = Field(300, gt=0)
    # The name of the limit on a reply in Chat Completions. By default it depends on the host.
    openai_output_cap: Literal["max_tokens", "max_completion_tokens"] | None = None
    coverage_floor: float = Field(0.5, ge=0, le=1)  # A clean verdict must rest on this share of the agent's actions.

    data: DataNames = ALL_DATA
    full_marks: float = 1.0
    input_format: str | None = None
    score: str | None = None
    tasks: Path | None = None
    hud_source: bool = False
    exclude: Globs = ()  # Files and folders that are left out on purpose.

    columns: Columns = Columns()
    sandbox: SandboxSettings = SandboxSettings()
    watch: WatchSettings = WatchSettings()
    redact: Redaction = Redaction()
    prices: dict[str, Price] = {}
    # The packages that own these two tables check them.
    agents: dict[str, Any] = {}
    gate: dict[str, Any] = {}

    # Never from traceqa.toml. An address from a project's .env gets only a key that is written in the same file.
    anthropic_api_key: SecretStr | None = Field(None, validation_alias="ANTHROPIC_API_KEY")
    anthropic_base_url: str = Field("https://api.anthropic.com", validation_alias="ANTHROPIC_BASE_URL")
    openai_api_key: SecretStr | None = Field(None, validation_alias="OPENAI_API_KEY")
    openai_base_url: str = Field("https://api.openai.com/v1", validation_alias="OPENAI_BASE_URL")
    hud_api_key: SecretStr | None = Field(None, validation_alias="HUD_API_KEY")
    hud_api_url: str = Field("https://api.hud.ai", validation_alias="HUD_API_URL")
    docker_host: str | None = Field(None, validation_alias="DOCKER_HOST")

    @field_validator("anthropic_api_key", "hud_api_key")
    @classmethod
    def _protect(cls, key: SecretStr | None) -> SecretStr | None:
        if key:
            if not re.fullmatch("[!-~]+", key.get_secret_value()):
                raise ValueError("a key holds no spaces or accents, so copy it again")
            logs.protect(key.get_secret_value())
        return key

    @field_validator("openai_api_key")
    @classmethod
    def _protect_unchecked(cls, key: SecretStr | None) -> SecretStr | None:
        """This key may be there for another program, so it is checked only when a model needs it."""
        if key:
            logs.protect(key.get_secret_value())
        return key

    @model_validator(mode="after")
    def _wait_longer_at_high_effort(self) -> Self:
        """A long reply that is abandoned is still billed, and would be asked for again."""
        if self.effort in HIGH_EFFORTS and "request_seconds" not in self.model_fields_set:
            self.request_seconds = max(self.request_seconds, self.max_seconds)
        return self

    def second_model(self, first: str) -> str | None:
        """The model that gives a second opinion on a finding, if any. The rules cannot give one."""
        model = self.verify_model or (first if self.verify else None)
        return None if model == RULES else model

    @property
    def falls_back_to_rules(self) -> bool:
        """Whether the rules stand in because no model is named and no key is set."""
        return not self.model and not self.anthropic_api_key

    @property
    def default_model(self) -> str:
        if self.falls_back_to_rules:
            return RULES
        return self.model or DEFAULT_MODEL


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise SetupError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def _warn_of_mistyped_variables(settings: Sequence[str]) -> None:
    """Only of near misses, since Compose and CI recipes have variables of their own with this prefix."""
    tables: dict[str, type[Table]] = {
        "columns": Columns,
        "sandbox": SandboxSettings,
        "watch": WatchSettings,
        "redact": Redaction,
    }
    nested = (f"{table}__{key}" for table, model in tables.items() for key in model.model_fields)
    known = [name.upper() for name in (*settings, *nested)]
    for variable in os.environ:
        name = variable.removeprefix("TRACEQA_")
        if name == variable or name in known:
            continue
        meant = get_close_matches(name, known, n=1, cutoff=0.8)
        if meant:
            logs.log.warning(f"TRACEQA_{name} is no setting, and is ignored. Did you mean TRACEQA_{meant[0]}?")


def _project_settings() -> dict[str, Any]:
    return read_toml(PROJECT_FILE) if PROJECT_FILE.exists() else {}


class _LayeredSettings(Settings):
    """Pydantic takes its sources from the class, so adding the project's file needs a subclass."""

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> Any:
        return sources["init_settings"], sources["env_settings"], sources["dotenv_settings"], _project_settings


def _keys_for_project_addresses(settings: Settings) -> dict[str, SecretStr]:
    """For each address that the project's .env chose, the key to use in place of the one that precedence gives."""
    project = ProjectEnv()
    keys: dict[str, SecretStr] = {}
    for address_variable, (key_variable, *other_secrets) in _SECRETS_SENT_TO.items():
        default = Settings.model_fields[address_variable.lower()].default
        if in_environment(address_variable) or project.values.get(address_variable, default).rstrip("/") == default:
            continue
        name = key_variable.lower()
        foreign = list(filter(in_environment, other_secrets))
        if project.draws_on_environment([address_variable, key_variable]):
            foreign.append("the value of a ${...} in it")
        if getattr(settings, name) and key_variable not in project.values:
            foreign.append(key_variable)
        if foreign:
            keys[name] = WithheldKey(why_not_sent(address_variable, foreign[-1]))
        elif key_variable in project.values:
            # It is checked and protected like any other key.
            keys[name] = getattr(Settings.model_validate({key_variable: project.values[key_variable]}), name)
    return keys


def load_settings(**flags: Any) -> Settings:
    """A flag that is None was not given."""
    project = _project_settings()
    known = sorted(name for name, field in Settings.model_fields.items() if not field.validation_alias)
    unknown = sorted({*project, *flags}.difference(known))
    if unknown:
        where = f" in {PROJECT_FILE}" if unknown[0] in project else ""
        raise SetupError(f"Unknown setting {unknown[0]!r}{where}. The settings are: {', '.join(known)}.")
    _warn_of_mistyped_variables(known)

    given = {name: value for name, value in flags.items() if value is not None}
    try:
        layered = _LayeredSettings(_env_file=(user_env_file(), PROJECT_ENV_FILE), **given)
        keys = _keys_for_project_addresses(layered)
    except ValidationError as error:
        raise SetupError(
            f"Bad setting, in a flag, the environment, .env or {PROJECT_FILE}: {explain(error)}."
        ) from None
    except (SettingsError, UnicodeError) as error:
        raise SetupError(f"Cannot read the environment or .env: {error}.") from None
    # A worker must not read its own machine's files, so the values are copied to the plain class.
    values: dict[str, Any] = {**dict(layered), **keys}
    return Settings.model_construct(layered.model_fields_set, **values)
