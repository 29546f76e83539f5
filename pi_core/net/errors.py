"""How a request fails. No message quotes what was sent or received, which may hold a key."""


class NetworkError(Exception):
    pass


class ConnectError(NetworkError):
    pass


class StaleConnection(NetworkError):
    """A kept connection ended before any answer came. The server may have closed it just as it was used again."""


class InvalidRequest(NetworkError):
    pass


class ProxyError(NetworkError):
    def __init__(self, status: int) -> None:
        from http.client import responses

        super().__init__(f"{status} {responses.get(status, '')}".strip())
        self.status = status


def describe(error: Exception) -> str:
    return "it timed out" if isinstance(error, TimeoutError) else str(error).rstrip(".") or "it broke off"
