"""The buttons, modals and pagination that the `/memory` panels share."""

import math
from dataclasses import dataclass

from adapters.contract.components import MAX_ROWS_PER_PANEL, Button, Modal, Panel

BACK_BUTTON = Button("All my memory", "memory show")
_MAX_PAGE_NUMBER_DIGITS = 9


@dataclass(frozen=True, slots=True)
class Page:
    """One page of a list of rows. `number` starts at 1."""

    number: int
    page_count: int

    @classmethod
    def parse(cls, text: str, *, row_count: int) -> Page:
        """Return the existing page that is nearest to the number in `text`, or the first if it is not a number."""
        page_count = max(1, math.ceil(row_count / MAX_ROWS_PER_PANEL))
        requested = int(text[:_MAX_PAGE_NUMBER_DIGITS]) if text.isdecimal() else 1
        return cls(min(max(requested, 1), page_count), page_count)

    @property
    def row_slice(self) -> slice:
        return slice((self.number - 1) * MAX_ROWS_PER_PANEL, self.number * MAX_ROWS_PER_PANEL)

    @property
    def title_suffix(self) -> str:
        return f" (page {self.number} of {self.page_count})" if self.page_count > 1 else ""

    def build_buttons(self, command_line: str) -> list[Button]:
        """Return buttons that run `command_line` with the number of each adjacent page."""
        buttons = []
        if self.number > 1:
            buttons.append(Button("Previous", f"{command_line} {self.number - 1}"))
        if self.number < self.page_count:
            buttons.append(Button("Next", f"{command_line} {self.number + 1}"))
        return buttons


def build_input_panel(modal: Modal, placeholder: str) -> Panel:
    """Return a panel that opens `modal`. Where no modal can open, it shows the command to type with `placeholder`."""
    return Panel(f"{modal.title}: type `/{modal.command_line} {placeholder}`", modal=modal)
