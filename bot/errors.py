"""The error that prevents tactful from starting."""


class SetupError(Exception):
    """The operator must fix something. The message is one sentence with the cause and the fix, and has no secret."""
