"""Renders memory records as panel rows, in the words that members use."""

from collections.abc import Sequence

from adapters.contract.components import Button, PanelRow
from adapters.contract.events import MemberType
from bot.commands.memory.view import UserMemoryView, get_display_id
from bot.formatting import truncate_line
from memory.domain.audience import DM, is_open
from memory.domain.owner import Owner
from memory.domain.records import Episode, Fact, FactKind, Record, Summary, TaskStatus, Turn

MAX_CHARS_PER_ROW = 380
"""A page of rows, with their headings and details, must fit the 4,000 characters of one Discord message."""
MAX_NAME_CHARS = 40
COMMAND_SOURCE_LABEL = "/memory"
"""The stored `source` of a fact that was typed into a command."""
REPLACING_KEYWORD = "replacing"
"""In a posted button's `memory share CORRECTION_ID replacing OUTDATED_ID`."""

_STATUS_LABELS = {TaskStatus.OPEN: "Open", TaskStatus.DONE: "Finished", TaskStatus.DROPPED: "Dropped"}


def build_record_row(
    view: UserMemoryView,
    owner: Owner,
    record: Record,
    *,
    text: str = "",
    heading: str = "",
    shows_kind: bool = True,
    buttons: Sequence[Button] | None = None,
) -> PanelRow:
    """Return a row for `record`, with one line of detail: its kind, audience, date and id.

    `text` replaces the record's text, such as with the passage that a search matched. `buttons` replaces the default
    ones. Clear `shows_kind` where a heading already names the kind.
    """
    details = [
        _describe_kind(view, owner, record) if shows_kind else "",
        _describe_audience(view, owner, record),
        view.format_local_date(record.at),
        # A summary's id is its audience, which no command accepts.
        "" if isinstance(record, Summary) else f"ID {get_display_id(record)}",
    ]
    return PanelRow(
        truncate_line(text or record.text, MAX_CHARS_PER_ROW),
        join_details(*details),
        _build_record_buttons(view, owner, record) if buttons is None else tuple(buttons),
        heading,
    )


def build_detailed_row(view: UserMemoryView, owner: Owner, record: Record) -> PanelRow:
    """Return a row for `record` that also gives its source and expiry."""
    row = build_record_row(view, owner, record)
    owner_view = view.owner_views[owner]
    lines = [row.detail]
    if source := _describe_source(record):
        server_name = truncate_line(owner_view.server_name, MAX_NAME_CHARS)
        lines.append(f"{source} in {server_name}" if server_name else source)
    expiry = f"Kept until {view.format_local_date(owner_view.get_expiry(record))}"
    lines.append(expiry if isinstance(record, Turn) else f"{expiry}, or longer if we talk again")
    if is_open(record.audience):
        lines.append(f"I use it only when I answer you, and never in channels with {view.terms.guests}")
    return PanelRow(row.text, "\n".join(lines), row.buttons)


def build_team_row(view: UserMemoryView, fact: Fact, *, is_removable: bool) -> PanelRow:
    scope = f"the whole {view.terms.workspace}" if is_open(fact.audience) else fact.source
    detail = join_details(
        f"For {truncate_line(scope, MAX_NAME_CHARS)}",
        "Pinned" if fact.is_pinned else "",
        f"Added by {truncate_line(fact.author_name, MAX_NAME_CHARS)}",
        view.format_local_date(fact.at),
        f"ID {fact.id}",
    )
    buttons = [build_forget_button(fact)] if is_removable else []
    if view.room_context.member.member_type is MemberType.ADMIN:
        buttons.append(
            Button("Unpin", f"tactful unpin {fact.id}") if fact.is_pinned else Button("Pin", f"tactful pin {fact.id}")
        )
    return PanelRow(truncate_line(fact.text, MAX_CHARS_PER_ROW), detail, tuple(buttons))


def build_forget_button(record: Record) -> Button:
    return Button("Forget", f"memory forget {get_display_id(record)}", is_danger=True)


def join_details(*details: str) -> str:
    """Return the non-empty `details` as one line for `PanelRow.detail`."""
    return " · ".join(filter(None, details))


def _build_record_buttons(view: UserMemoryView, owner: Owner, record: Record) -> tuple[Button, ...]:
    if isinstance(record, Summary):
        return ()
    buttons = []
    if record.id in view.owner_views[owner].fact_view.current:
        buttons.append(Button("Edit", f"memory edit {record.id}", opens_modal=True))
        if not is_open(record.audience):
            buttons.append(Button("Share", f"memory share {record.id}"))
    elif correction := view.owner_views[owner].private_corrections.get(record.id):
        label = "Update channels" if is_open(record.audience) else "Update channel"
        buttons.append(Button(label, f"memory share {correction.id} {REPLACING_KEYWORD} {record.id}"))
    return (*buttons, build_forget_button(record))


def _describe_kind(view: UserMemoryView, owner: Owner, record: Record) -> str:
    match record:
        case Turn():
            return "Your message" if record.role == "user" else "My reply"
        case Episode():
            return "Past conversation"
        case Summary():
            return "Summary of older conversations"
        case Fact():
            if correction := view.owner_views[owner].private_corrections.get(record.id):
                change = "Ended" if correction.is_tombstone else f"Replaced by {correction.id}"
                return f"{change} in your DMs" if correction.audience == DM else f"{change} elsewhere"
            if superseding := view.owner_views[owner].fact_view.get_superseding_fact(record):
                return f"Replaced on {view.format_local_date(superseding.at)}"
            kind = "step of a task" if record.kind is FactKind.STEP else record.kind.value
            return f"{_STATUS_LABELS[record.status]} {kind}" if record.status else kind.capitalize()


def _describe_audience(view: UserMemoryView, owner: Owner, record: Record) -> str:
    """Return where `record` may be recalled."""
    server_name = truncate_line(view.owner_views[owner].server_name, MAX_NAME_CHARS)
    server_suffix = f" ({server_name})" if server_name else ""
    if record.audience == DM:
        return "Only in your DMs"
    if record.id in view.owner_views[owner].private_corrections:
        rooms = "channels" if is_open(record.audience) else _get_channel_name(view, record)
        return f"Still used in {rooms}{server_suffix}"
    if is_open(record.audience):
        return f"Can come up in any channel{server_suffix}"
    return f"Only in {_get_channel_name(view, record)}{server_suffix} and your DMs"


def _get_channel_name(view: UserMemoryView, record: Record) -> str:
    """Return a name for the one room in which `record` may be recalled. An audience holds only the room's id."""
    # A shared fact keeps the source of its original, which may be another room. Sharing clears the quote.
    may_be_shared = isinstance(record, Fact) and not record.quote
    if not isinstance(record, Summary) and not may_be_shared and record.source.startswith("#"):
        return truncate_line(record.source, MAX_NAME_CHARS)
    return "this channel" if record.audience == view.room_context.audience else "one channel"


def _describe_source(record: Record) -> str:
    if isinstance(record, Summary) or not record.source:
        return ""
    if record.source == COMMAND_SOURCE_LABEL:
        return "You added it with /memory"
    return f"From {truncate_line(record.source, MAX_NAME_CHARS)}"
