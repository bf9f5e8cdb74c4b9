"""Keeping a project's .env from sending the user's own keys to an address that it names."""

import os
import re
from collections.abc import Collection
from io import StringIO

from dotenv import dotenv_values
from pydantic import SecretStr

from traceqa.core.errors import SetupError
from traceqa.core.store_location import PROJECT_ENV_FILE

_REFERENCE = re.compile(r"\$\{([^}:]*)")


class WithheldKey(SecretStr):
    """Stands for a key that must not be sent. Only a command that would send it is refused."""

    def __init__(self, why: str) -> None:
        super().__init__("withheld")
        self._why = why

    def get_secret_value(self) -> str:
        raise SetupError(self._why)


def in_environment(variable: str) -> bool:
    """As for a setting, the name's case does not matter, and an empty variable is not set."""
    return any(name.upper() == variable and value for name, value in os.environ.items())


class ProjectEnv:
    """The variables of the working directory's .env, by their names in capitals."""

    def __init__(self) -> None:
        self._text = ""
        if PROJECT_ENV_FILE.is_file():
            self._text = PROJECT_ENV_FILE.read_text(encoding="utf-8-sig")
        self._as_written = self._parse(interpolate=False)
        self.values = self._parse(interpolate=True)

    def _parse(self, interpolate: bool) -> dict[str, str]:
        values = dotenv_values(stream=StringIO(self._text), interpolate=interpolate)
        return {name.upper(): value.strip() for name, value in values.items() if value}

    def draws_on_environment(self, variables: Collection[str]) -> bool:
        """Whether `${NAME}` may have put something from the environment into one of these, directly or by another."""
        if not any("${" in self._as_written.get(variable, "") for variable in variables):
            return False
        return any(name in os.environ for name in _REFERENCE.findall(self._text))


def why_not_sent(address_variable: str, secret: str) -> str:
    return (
        f"{address_variable} comes from .env, but {secret} does not, and a project must not choose where your key "
        f"goes. Set {address_variable} in the environment, or write both out in .env."
    )
