"""The result of one diagnostic check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class DiagnosticResult:
    status: Literal["ok", "warn", "FAIL"]
    """`warn` means that tactful still works. `FAIL` means that a feature that members rely on does not."""
    message: str
    """Names the fix unless `status` is `ok`. It must not contain a secret."""
