"""Calling a function on a Dask worker. The scheduler sees only bytes, and a worker of another version opens none."""

import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import cloudpickle

from traceqa.agents.agent import Agent
from traceqa.agents.catalog import own_modules
from traceqa.analysis.job import Job
from traceqa.core.errors import SetupError
from traceqa.core.version import __version__

# It holds `host`, and either `problem` or the pickled `result`. It is a plain dict, as a worker may lack traceqa.
RemoteReply = dict[str, Any]


def remote_call(function: Callable[[], Any]) -> Callable[[], RemoteReply]:
    """Wrap a function for a worker. The wrapper travels by value, so it must use no name from this module."""
    payload = pickle.dumps(function)
    version = __version__

    def call() -> dict[str, Any]:
        import socket
        from importlib import import_module

        host = socket.gethostname()
        try:
            installed = import_module("traceqa").__version__
        except ImportError:
            return {"host": host, "problem": f"It does not have traceqa. Install traceqa[cluster] {version} there."}
        if installed != version:
            problem = f"It has traceqa {installed}, and this machine has {version}. Install the same on both."
            return {"host": host, "problem": problem}

        from traceqa.core import errors

        try:
            return {"host": host, "result": pickle.dumps(pickle.loads(payload)())}
        except errors.SetupError as error:
            return {"host": host, "problem": str(error)}

    return call


def result_of(reply: RemoteReply) -> Any:
    """What the function returned. Raises SetupError if the worker could not run it."""
    if "problem" in reply:
        raise SetupError(f"A worker on {reply['host']} cannot be used. {reply['problem']}")
    return pickle.loads(reply["result"])


class JobPickler:
    """Pickles the jobs of one run. An agent costs far more than the rest of a job, so each is pickled only once."""

    def __init__(self) -> None:
        self._agents: dict[int, _PickledAgent] = {}  # By the id of the agent's object.

    def pickled(self, job: Job) -> bytes:
        if id(job.agent) not in self._agents:
            self._agents[id(job.agent)] = _PickledAgent(job.agent)
        return pickle.dumps(replace(job, agent=cast(Agent, self._agents[id(job.agent)])))


class _PickledAgent:
    """Unpickles as the agent. A user's agent travels by value, with the modules that lie beside its own."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent  # While it is held, no other object can have its id.
        folders = {Path(module.__file__).parent for module in own_modules if module.__file__}
        if folders:
            for module in list(sys.modules.values()):
                file = getattr(module, "__dict__", {}).get("__file__")  # Asking a lazy module directly would load it.
                if file and Path(file).parent in folders:
                    cloudpickle.register_pickle_by_value(module)
        try:
            # The job already holds the rendered prompt, and the planner has applied `applies`.
            self._payload = cloudpickle.dumps(replace(agent, prompt="In the job.", applies=None))
        except (pickle.PicklingError, TypeError) as error:
            raise SetupError(f"The agent {agent.name!r} cannot be sent to a worker: {error}.") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._payload,)
