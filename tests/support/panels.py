"""Reads the controls and rows of a panel, and checks it against each platform's limits."""

import re

from adapters.contract.components import MAX_COMMAND_LINE_CHARS, MAX_ROWS_PER_PANEL
from adapters.discord.components import build_layout_views
from adapters.slack.blocks import build_panel_blocks
from tests.fakes.discord import rules
from tests.fakes.slack import limits


def get_command_line(controls, label):
    """Return the command line of the only one of `controls` that has `label`."""
    [command_line] = [control.command_line for control in controls if control.label == label]
    return command_line


def get_row_id(row):
    """Return the record id that `row` displays."""
    return re.search(r" · ID (\S+)", row.detail)[1]


def list_controls(panel):
    """Return the buttons, selects and modal of `panel`, including the buttons of its rows."""
    row_buttons = [button for row in panel.rows for button in row.buttons]
    return [*panel.buttons, *row_buttons, *panel.selects, *filter(None, [panel.modal])]


def check_panel_limits(panel):
    """Raise unless both Slack and Discord would accept `panel`."""
    assert len(panel.rows) <= MAX_ROWS_PER_PANEL, "the panel has too many rows"
    for control in list_controls(panel):
        assert len(control.command_line) <= MAX_COMMAND_LINE_CHARS, "a control's command line is too long"
    limits.check_blocks(build_panel_blocks(panel, "U0ANA"))
    for view in build_layout_views(panel, "9" * 20):
        rules.check_message({"flags": rules.COMPONENTS_V2, "content": "", "components": view.to_components()})
