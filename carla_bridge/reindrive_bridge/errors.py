"""What can go wrong across the bridge. Each message is written for the user."""


class BridgeError(Exception):
    """Any failure of the bridge. Raised as it is, it means that the server failed while answering."""

    code = "failed"


class Refused(BridgeError):
    """The request, or an option, cannot be served as it is."""

    code = "refused"


class WrongVersion(BridgeError):
    """The two sides speak different versions of the protocol."""

    code = "version"


class StateLost(BridgeError):
    """The server holds nothing for this connection: it restarted, or cleaned up after an idle client."""

    code = "state_lost"


class Unreachable(BridgeError):
    """No server answered, or it died while we waited."""


class TooSlow(Unreachable):
    """The server is alive, but did not answer within our patience."""


class LeftScene(BridgeError):
    """The ego is where the recording cannot give a true picture. This is no failure of its driver."""


BY_CODE = {error.code: error for error in (BridgeError, Refused, WrongVersion, StateLost)}
