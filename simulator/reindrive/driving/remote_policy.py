"""A policy behind `python -m reindrive_bridge.policy`."""

from collections.abc import Mapping
from typing import Any

from reindrive.driving.policy import OpenPolicy
from reindrive.driving.records import Observation, Setup
from reindrive_bridge.connection import Connection
from reindrive_bridge.errors import TooSlow
from reindrive_bridge.policy import PolicyFailure
from reindrive_generator.bridging import bridge_errors_as_input_errors, connection_options


def open_remote_policy(address: str, options: Mapping[str, Any]) -> OpenPolicy:
    """The options are the connection's."""
    connection = Connection(address, **connection_options(options, whose="policy"))
    described = connection.call("describe")
    return OpenPolicy(str(described["name"]), _RemotePolicy(connection, described["needs"]))


class _RemotePolicy:
    def __init__(self, connection: Connection, needs: list[str]) -> None:
        self._connection = connection
        self.needs = needs

    def reset(self, setup: Setup) -> None:
        self._call("reset", setup=setup)

    def act(self, observation: Observation) -> Any:
        return self._call("act", observation=observation)

    def for_twin(self) -> "_RemotePolicy":
        return self

    def close(self) -> None:
        self._connection.close()

    def _call(self, method: str, **arguments: Any) -> Any:
        with bridge_errors_as_input_errors():
            try:
                answer = self._connection.call(method, **arguments)
            except TooSlow as error:
                raise PolicyFailure(f"it hung: {error}") from None
        if "failure" in answer:
            raise PolicyFailure(answer["failure"])
        return answer["value"]
