"""The errors of a call to Claude. Each message is one sentence that contains no secret and no user text."""


class ClaudeError(Exception):
    """The base class of the errors here. A spending cap raises `CapReachedError` instead, before Claude is called."""

    def __init__(self, message: str, *, is_unbilled: bool = False, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.is_unbilled = is_unbilled
        """Whether the request is known not to have reached a model."""
        self.retry_after_seconds = retry_after_seconds
        """The response's `retry-after` header, if it had one."""


class ClaudeUnavailableError(ClaudeError):
    """An outage or rate limit outlasted the retries, or the call timed out. Some text may have been shown."""


class PromptTooLongError(ClaudeError):
    """The prompt exceeds the model's limit. A shorter one may succeed."""


class RejectedRequestError(ClaudeError):
    """The request will never succeed: for example, it has an unreadable file, or thinking from a different prompt."""


class MisconfiguredError(ClaudeError):
    """The API key, model, server or account billing is wrong. The message tells the operator how to fix it."""


class InvalidApiKeyError(MisconfiguredError):
    """The API key itself is invalid, regardless of the model."""
