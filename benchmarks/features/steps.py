"""Every slash subcommand and control, with text that its response must contain, so that no failure is timed."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Step:
    line: str
    """A format string. `{fact}` is an unused fact's id, `{round}` differs in each round, and `{room}`, `{person}` and
    `{role}` are ids. `input_text` and `selection` take the same fields."""
    expected: str
    control: str = ""
    """If set, the step times a click on the control with this label, in the response to `line`."""
    input_text: str | None = None
    selection: str | None = None
    forbidden: str = "failed on my side"
    platform: str = ""
    """If set, the step runs only on this platform."""

    @property
    def name(self):
        return f"[{self.control}] on {self.line}" if self.control else f"/{self.line}"


def _build_list_steps(subcommand, field, add_verb="Allow", remove_verb="Remove", *, noun="", platform=""):
    """Return the steps for an access list, whose entry is the format field `field`."""
    entry = f"{{{field}}}"
    line = f"tactful {subcommand} add {entry}"
    noun = noun or field
    heading = f"{add_verb}ed"
    steps = (
        Step(line, heading, forbidden="none listed"),
        Step(line, heading, f"{add_verb} a {noun}", selection=entry, forbidden="none listed"),
        Step(line, "none listed", f"{remove_verb} a {noun}", selection=entry),
        Step(line, "none listed", "Empty the list"),
    )
    return [replace(step, platform=platform) for step in steps]


STEPS_BY_ROW = {
    "`show`, its pages, a fact's history and team memory": (
        Step("memory show", "What I remember"),
        Step("memory show {fact}", "About this item"),
        Step("memory show team", "Team memory here"),
        Step("memory show", "page 2", "Next"),
        Step("memory show 3", "page 2", "Previous"),
        Step("memory show {fact}", "What I remember", "All my memory"),
    ),
    "`review`, with nothing to decide": (Step("memory review", "Nothing is waiting"),),
    "`search`, the first after an erasure": (Step("memory search the billing deadline", "best matches"),),
    "`search` again, and `forget WORDS`": (
        Step("memory show", "best matches", "Search…", input_text="my flight last month"),
        Step("memory forget the billing deadline", "Nothing is erased yet"),
    ),
    "`forget ID`": (
        Step("memory forget {fact}", "Forgotten"),
        Step("memory show {fact}", "Forgotten", "Forget"),
    ),
    "`remember`, `edit`, `share`": (
        Step("memory remember I keep {round} hives", "Remembered"),
        Step("memory show", "Remembered", "Remember…", input_text="I own {round} kayaks"),
        Step("memory edit {fact} I row {round} times a week", "Corrected"),
        Step("memory show {fact}", "Corrected", "Edit", input_text="I swim {round} miles"),
        Step("memory share {fact}", "Shared"),
        Step("memory show {fact}", "Shared", "Share"),
    ),
    "`export`": (
        Step("memory export", "all of your memory"),
        Step("memory show", "all of your memory", "Export"),
    ),
    "`pause`, `resume`, `timezone`": (
        Step("memory pause", "Paused"),
        Step("memory resume", "back on"),
        Step("memory show", "Paused", "Pause"),
        Step("memory show", "back on", "Resume"),
        Step("memory timezone Lisbon", "Europe/Lisbon"),
        Step("memory show", "Asia/Tokyo", "Time zone…", input_text="Tokyo"),
    ),
    "`reminders`, with export and cancel": (
        Step("memory reminders", "Your reminders"),
        Step("memory reminders export", "Here are your reminders"),
        Step("memory reminders", "Cancelled", "Cancel"),
    ),
    "`clear`, before confirmation": (
        Step("memory clear", "cannot be undone"),
        Step("memory show", "cannot be undone", "Clear all"),
        Step("memory clear", "What I remember", "Keep it"),
    ),
    "`/tactful usage`, for a day or a week": (
        Step("tactful show", "Spent", "What would you like to do?", selection="usage"),
        Step("tactful usage", "Spent"),
        Step("tactful usage", "today", "Today"),
    ),
    "`/tactful usage`, for 30 days": (Step("tactful usage", "last 30 days", "30 days"),),
    "`/tactful retention`": (
        Step("tactful retention 180", "word for word", "Keep only 180 days"),
        Step("tactful retention default", "word for word"),
    ),
    "Every other `/tactful` subcommand and control": (
        Step("tactful show", "Status"),
        *_build_list_steps("channels", "room", noun="channel"),
        *_build_list_steps("people", "person"),
        *_build_list_steps("roles", "role", noun="user group", platform="slack"),
        *_build_list_steps("roles", "role", platform="discord"),
        *_build_list_steps("roles", "role", platform="terminal"),
        *_build_list_steps("block", "person", "Block", "Unblock"),
        Step("tactful guests on", "I answer guests"),
        Step("tactful guests", "only full members", "Answer only full members"),
        Step("tactful pause", "I am paused"),
        Step("tactful resume", "answering again"),
        Step("tactful pause", "answering again", "Resume"),
        Step("tactful everyone {role}", "counts as everyone", platform="discord"),
        Step("tactful everyone", "none", "Use no role", platform="discord"),
        Step("tactful persona set Be brief.", "Be brief"),
        Step("tactful persona", "None", "Clear"),
        Step("tactful persona", "Persona in", "Persona for one channel", selection="{room}"),
        Step("tactful model claude-opus-5-5", "claude-opus-5-5"),
        Step("tactful model", "I answer with", "Pick a model", selection="claude-haiku-5-5"),
        Step("tactful search on", "search is on"),
        Step("tactful search", "search is off", "Turn it off"),
        Step("tactful mcp", "Where MCP servers"),
        Step("tactful mcp docs", "is available", "Allow in DMs"),
        Step("tactful mcp docs", "nowhere", "Stop allowing in DMs"),
        Step("tactful pin e00000", "Pinned"),
        Step("tactful unpin e00000", "Unpinned"),
        Step("tactful cap member 1.50", "$1.50"),
        Step("tactful cap", "$20.00", "Change the workspace's", input_text="20", platform="slack"),
        Step("tactful cap", "$20.00", "Change the workspace's", input_text="20", platform="terminal"),
        Step("tactful cap", "$20.00", "Change the server's", input_text="20", platform="discord"),
    ),
}
"""The steps in execution order, grouped by the title of their table row."""
CONFIRMED_CLEAR = Step("memory clear", "Erased", "Erase everything")
