"""Prints results as Markdown tables, and beside their targets."""


def print_table(headings, rows):
    """Print a Markdown table. A row shorter than `headings` is padded with empty cells."""
    print(_format_row(headings))
    print("|---" * len(headings) + "|")
    for row in rows:
        padding = [""] * (len(headings) - len(row))
        print(_format_row([*row, *padding]), flush=True)
    print()


def print_target(title, value, unit="×", *, minimum=None, maximum=None):
    """Print `value` and whether it meets its target, which is either `minimum` or `maximum`."""
    if maximum is None:
        is_met, target = value >= minimum, f"at least {minimum}"
    else:
        is_met, target = value <= maximum, f"at most {maximum}"
    digits = 2 if unit == "×" else 0
    print(f"{'met   ' if is_met else 'MISSED'} {title}: {value:,.{digits}f}{unit} ({target}{unit})", flush=True)


def join_numbers(numbers):
    """Return `numbers` as one table cell, separated by slashes, with a dash for None."""
    return " / ".join("–" if number is None else f"{number:,.0f}" for number in numbers)


def _format_row(cells):
    return "|" + "".join(f" {cell} |" if cell != "" else " |" for cell in cells)
