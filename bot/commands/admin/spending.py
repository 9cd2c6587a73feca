"""`/tactful usage` and `cap`, which report and limit spending."""

import re
from collections.abc import Mapping
from datetime import date

from adapters.contract.components import Argument, Button, Modal, Panel, PanelRow
from bot.commands.admin.arguments import parse_day_count, set_settings_fields
from bot.commands.definition import CommandContext, UsageError, subcommand
from bot.commands.text import quote_input, split_first_word
from bot.formatting import format_date
from bot.spending.caps import CapScope
from bot.spending.keys import HISTORY_DAYS
from bot.spending.report import UsageTotals, format_dollars

DEFAULT_USAGE_DAYS = 7
MAX_LINES_PER_TABLE = 10

_PERIOD_LABELS_BY_DAYS = {1: "Today", 7: "7 days", 30: "30 days"}
_PURPOSE_LABELS = {
    "chat": "Answering",
    "search": "Searching the web",
    "learning": "Learning facts",
    "compression": "Shortening long conversations",
    "episodes": "Summarizing past conversations",
    "summary": "Summarizing past conversations",
    "reconciliation": "Tidying up facts",
    "review": "Checking what to erase",
}
_DOLLARS_PATTERN = re.compile(r"\$?(?P<amount>[0-9]+(\.[0-9]+)?|\.[0-9]+)")


@subcommand(
    "usage",
    "See spending by day, member and purpose",
    Argument("days", f"How many days to cover, from 1 to {HISTORY_DAYS}. The default is {DEFAULT_USAGE_DAYS}"),
)
async def show_usage(context: CommandContext) -> Panel:
    days = parse_day_count(context.argument, max_days=HISTORY_DAYS) if context.argument else DEFAULT_USAGE_DAYS
    deps, workspace_id = context.deps, context.owner.workspace_id
    today = deps.clock().date()
    report = await deps.ledger.load_report(workspace_id, days=days)
    cap = (await deps.workspace_store.get_caps(workspace_id)).workspace

    totals_by_day = report.group_by_day()
    spent_today = totals_by_day.get(today.isoformat(), UsageTotals()).dollars
    text = f"{report.format_summary(days)}\n**Today (UTC):** {format_dollars(spent_today)} of {format_dollars(cap)}"
    if report.reserved_dollars:
        text += f", and {format_dollars(report.reserved_dollars)} reserved for work in progress"

    totals_by_user = report.group_by(lambda entry: entry.payer.user)
    tables = {
        "By day": {format_date(date.fromisoformat(day)): totals for day, totals in totals_by_day.items()},
        "By member": totals_by_user,
        "By purpose": report.group_by(lambda entry: _PURPOSE_LABELS.get(entry.purpose, entry.purpose)),
    }
    return Panel(
        text,
        rows=tuple(_build_table_row(heading, table) for heading, table in tables.items() if table),
        buttons=tuple(
            Button(label, f"tactful usage {period_days}")
            for period_days, label in _PERIOD_LABELS_BY_DAYS.items()
            if period_days != days
        ),
        ids=tuple(totals_by_user)[:MAX_LINES_PER_TABLE],
    )


@subcommand(
    "cap",
    "Lower the daily budget for each member, or for everyone together",
    Argument("budget", "Which budget and how many dollars a day, such as: member 1.50", "BUDGET DOLLARS"),
)
async def set_daily_cap(context: CommandContext) -> Panel:
    store = context.deps.workspace_store
    max_caps = store.defaults.caps
    workspace_term = context.terms.workspace
    typed_scope, amount = split_first_word(context.argument.lower())

    modal = None
    if typed_scope:
        scope = _parse_cap_scope(typed_scope, workspace_term)
        if amount:
            dollars = None if amount == "default" else _parse_dollars(amount, max_dollars=max_caps.get_cap(scope))
            field_name = "member_cap" if scope is CapScope.MEMBER else "workspace_cap"
            await set_settings_fields(context, **{field_name: dollars})
        title = "Budget for each member" if scope is CapScope.MEMBER else f"Budget for the {workspace_term}"
        modal = Modal(title, 'Dollars a day, or "default"', f"tactful cap {scope}")

    caps = await store.get_caps(context.owner.workspace_id)
    return Panel(
        "**Daily budgets**\n"
        f"**Each member:** {_describe_cap(caps.member, max_caps.member)}\n"
        f"**The whole {workspace_term}:** {_describe_cap(caps.workspace, max_caps.workspace)}\n"
        f"Change one with `/tactful cap member 1.50`, or reset it with `/tactful cap {workspace_term} default`.",
        buttons=(
            Button("Change each member's", "tactful cap member", opens_modal=True),
            Button(f"Change the {workspace_term}'s", "tactful cap workspace", opens_modal=True),
        ),
        modal=modal,
    )


def _build_table_row(heading: str, totals_by_label: Mapping[str, UsageTotals]) -> PanelRow:
    """Return the first `MAX_LINES_PER_TABLE` entries of `totals_by_label`, with the sum of the others as detail."""
    entries = list(totals_by_label.items())
    lines = [f"{label}: {format_dollars(totals.dollars)}" for label, totals in entries[:MAX_LINES_PER_TABLE]]
    omitted_dollars = [totals.dollars for _, totals in entries[MAX_LINES_PER_TABLE:]]
    detail = f"{len(omitted_dollars):,} more: {format_dollars(sum(omitted_dollars))}" if omitted_dollars else ""
    return PanelRow("\n".join(lines), detail, heading=heading)


def _describe_cap(dollars: float, max_dollars: float) -> str:
    return f"{format_dollars(dollars)} a day (you can allow up to {format_dollars(max_dollars)})"


def _parse_cap_scope(text: str, workspace_term: str) -> CapScope:
    """Return the scope that `text` names. The platform's `workspace_term` is a synonym of "workspace"."""
    if text == "member":
        return CapScope.MEMBER
    if text in ("workspace", workspace_term):
        return CapScope.WORKSPACE
    raise UsageError(
        f"There is no budget called {quote_input(text)}. Type `member` or `{workspace_term}`, then the dollars a day, "
        "such as `/tactful cap member 1.50`."
    )


def _parse_dollars(text: str, *, max_dollars: float) -> float:
    match = _DOLLARS_PATTERN.fullmatch(text)
    if match is None:
        raise UsageError(f"{quote_input(text)} is not an amount of dollars. Type one such as `1.50`, or `default`.")
    dollars = float(match["amount"])
    if dollars > max_dollars:
        raise UsageError(
            f"{quote_input(text)} is too high: this budget can be at most {format_dollars(max_dollars)} a day. "
            "Only whoever runs this bot can raise that limit."
        )
    return dollars
