"""The terminal's name and capabilities."""

from adapters.contract.capabilities import PlatformCapabilities

PLATFORM = "terminal"
WORKSPACE = "local"
"""The terminal has only this workspace."""
CAPABILITIES = PlatformCapabilities(
    is_operator_console=True, handles_sigint=True, id_pattern=r"[^\s`]{1,41}", has_case_insensitive_ids=True
)
