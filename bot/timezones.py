"""Recognizes the IANA names that people type for a region, but that mean a fixed offset."""

_SUGGESTIONS_BY_NAME = {
    "EST": "`America/New_York`, or `America/Panama` if the clocks do not change",
    "MST": "`America/Denver`, or `America/Phoenix` if the clocks do not change",
}


def describe_misleading_zone(name: str) -> str:
    """Return why the time zone `name` must not be used and what to use instead, or "" if it may be used."""
    suggestion = _SUGGESTIONS_BY_NAME.get(name.upper())
    return f"`{name.upper()}` has no daylight saving time. Use {suggestion}." if suggestion else ""
