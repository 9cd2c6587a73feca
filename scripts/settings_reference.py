"""Writes docs/settings.md and .env.example from `Settings`. Run it with `make docs`."""

import inspect
import re
import textwrap
from pathlib import Path

from bot.settings import Settings, get_env_var_name

ROOT = Path(__file__).parent.parent

_PAGE_HEADER = """\
# Settings

<!-- Generated from bot/settings.py by `make docs`. -->

tactful reads its settings from environment variables, and from a UTF-8 file named `.env` in the working directory. An
environment variable overrides the file, and an empty value counts as unset. To start, copy `.env.example` to `.env`,
edit it, and run `tactful doctor` to check it. Workspace admins change their own settings with `/tactful`.
"""
_ENV_EXAMPLE_HEADER = """\
# Copy this file to .env and fill in what you need. An empty value counts as unset.
# Generated from bot/settings.py by `make docs`.
"""


def list_sections() -> dict[str, list[str]]:
    """Return the field names of `Settings`, grouped by the comment that precedes each group in its source."""
    _, *parts = re.split(r"\n\n    # (.+)\n", inspect.getsource(Settings))
    return {
        heading: re.findall(r"^    (\w+):", body, flags=re.MULTILINE)
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    }


def render_page() -> str:
    lines = [_PAGE_HEADER]
    for heading, fields in list_sections().items():
        lines += [f"## {heading}", "", "| Setting | Default | Description |", "|---|---|---|"]
        for field in fields:
            default = _format_default(field)
            lines.append(f"| `{get_env_var_name(field)}` | {default and f'`{default}`'} | {_get_description(field)} |")
        lines.append("")
    return "\n".join(lines)


def render_env_example() -> str:
    lines = [_ENV_EXAMPLE_HEADER]
    for heading, fields in list_sections().items():
        lines += [f"### {heading}", ""]
        for field in fields:
            lines += [f"# {line}" for line in textwrap.wrap(_get_description(field).replace("`", ""), 100)]
            default = _format_default(field)
            assignment = f"{get_env_var_name(field)}={default}"
            # A default is commented out, so that a copy of this file does not pin it.
            lines += [f"# {assignment}" if default else assignment, ""]
    return "\n".join(lines).rstrip() + "\n"


def _get_description(field: str) -> str:
    return " ".join((Settings.model_fields[field].description or "").split())


def _format_default(field: str) -> str:
    match default := Settings.model_fields[field].default:
        case None:
            return ""
        case bool():
            return str(default).lower()
        case tuple() | dict():
            return ",".join(default)
    return str(default)


RENDERERS_BY_PATH = {"docs/settings.md": render_page, ".env.example": render_env_example}

if __name__ == "__main__":
    for path, render in RENDERERS_BY_PATH.items():
        (ROOT / path).write_text(render(), encoding="utf-8")
