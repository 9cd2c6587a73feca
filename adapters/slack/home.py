"""The introduction at the top of the Home tab, above the member's memory."""

from adapters.slack.blocks import build_header_block, build_text_block
from adapters.slack.web_api import Json

_INTRODUCTION = """\
I answer questions, read the images, PDFs and text files that you send, set reminders, and remember what you tell me. \
Write to me in the **Messages** tab, or mention me in a channel.

**Things to try**
• "Remember that I am on call every second week."
• "Remind me tomorrow at 9 to send the report."
• "What was I working on, and what is left to do?"
• "Summarize this thread." (mention me in the thread)"""


def build_introduction_blocks() -> list[Json]:
    return [build_header_block("What I can do"), build_text_block(_INTRODUCTION), {"type": "divider"}]
