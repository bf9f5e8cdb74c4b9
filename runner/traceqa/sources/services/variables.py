"""A tracing service's address and key, from the variables that its own client reads."""

import base64
import re
from collections.abc import Collection
from typing import Self

import httpx
from pydantic import AliasChoices, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from traceqa.core import logs
from traceqa.core.errors import SetupError
from traceqa.core.project_env import ProjectEnv, why_not_sent
from traceqa.core.store_location import PROJECT_ENV_FILE

_ADDRESS_FIELDS = ("address", "mlflow_tracking_uri")


class ServiceVariables(BaseSettings):
    """A subclass has one field for each variable, under the variable's name."""

    model_config = SettingsConfigDict(
        env_ignore_empty=True, env_file_encoding="utf-8-sig", extra="ignore", str_strip_whitespace=True
    )

    @classmethod
    def load(cls) -> Self:
        """All come from one place, so that a cloned project's .env cannot send the environment's key elsewhere."""
        from_environment = cls()
        project = ProjectEnv()
        addresses = [variable for variable in cls._variables_of(_ADDRESS_FIELDS) if variable in project.values]
        if not from_environment.model_fields_set:
            if addresses and project.draws_on_environment(cls._variables_of(cls.model_fields)):
                raise SetupError(why_not_sent(addresses[0], "the value of a ${...} in it"))
            return cls(_env_file=PROJECT_ENV_FILE)
        # The key is meant for the address in .env, so it must not go to the default one instead.
        if addresses and from_environment.model_fields_set.isdisjoint(_ADDRESS_FIELDS):
            raise SetupError(why_not_sent(addresses[0], min(from_environment.model_fields_set).upper()))
        return from_environment

    @classmethod
    def _variables_of(cls, fields: Collection[str]) -> list[str]:
        variables: list[object] = []
        for name, field in cls.model_fields.items():
            if name in fields:
                alias = field.validation_alias
                variables += alias.choices if isinstance(alias, AliasChoices) else [name]
        return [str(variable).upper() for variable in variables]


def checked_url(address: str, variable: str) -> str:
    """The message leaves the address out, since it may hold a password."""
    problem = SetupError(f"{variable} is not the address of a server. Set it to one that starts with http(s)://.")
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        raise problem from None
    if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
        raise problem
    if url.password:
        basic_header(url.username, SecretStr(url.password))  # httpx sends this header, and a server may echo it.
    return address.rstrip("/")


def bearer_header(key: SecretStr | None, variable: str) -> dict[str, str]:
    if not key:
        return {}
    token = key.get_secret_value().strip()
    if not re.fullmatch("[!-~]+", token):
        raise SetupError(f"{variable} holds spaces or accents, which no key does. Copy it again.")
    logs.protect(token)
    return {"Authorization": f"Bearer {token}"}


def basic_header(username: str, password: SecretStr) -> dict[str, str]:
    secret = password.get_secret_value()
    token = base64.b64encode(f"{username}:{secret}".encode(errors="replace")).decode()
    logs.protect(secret)
    logs.protect(token)
    return {"Authorization": f"Basic {token}"}
