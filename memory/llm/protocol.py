"""The interface that memory requires of a language model, and its errors."""

from datetime import datetime
from typing import Literal, Protocol

from pydantic import BaseModel

from memory.domain.owner import Owner

Purpose = Literal["learning", "compression", "episodes", "summary", "reconciliation", "review"]


class InvalidOutputError(Exception):
    """The model's output was truncated, was a refusal, or failed the schema or validation.

    `reason` holds no user content and may be logged. `output` must not be logged.
    """

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.output = output


class RejectedOutputError(InvalidOutputError):
    """The output failed validation. `feedback` is sent with the retry; it may quote the output, so never log it."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(reason)
        self.feedback = f"{reason}: {advice}" if advice else reason


class ModelUnavailableError(Exception):
    """The model could not be called, so retry later: at `retry_at` if it is known, as it is for a spending cap."""

    def __init__(self, reason: str, retry_at: datetime | None = None) -> None:
        super().__init__(reason)
        self.retry_at = retry_at


class StructuredModel(Protocol):
    async def generate_structured[SchemaT: BaseModel](
        self, schema: type[SchemaT], *, instructions: str, data: str, owner: Owner, purpose: Purpose
    ) -> SchemaT:
        """Return the output of one call, billed to `owner`. `instructions` is fixed text; `data` is user content."""
