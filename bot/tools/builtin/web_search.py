"""The `web_search` tool.

Anthropic's server tool cannot pause for approval, so it runs in a separate request that contains only the query.
"""

from collections.abc import Sequence
from datetime import timedelta

from pydantic import BaseModel, Field

from bot.llm.errors import ClaudeError
from bot.llm.responses import Json, StopReason
from bot.spending.caps import CapReachedError
from bot.tools.citations import extract_citations, format_link
from bot.tools.definition import ToolContext, ToolError, tool
from bot.tools.egress import PRIVATE_DATA_APPROVAL_REASON, has_private_context
from memory.resources import read_resource
from memory.text.tokenizer import extract_content_terms

SERVER_TOOL_DEFINITION = {
    "type": "web_search_20260318",
    "name": "web_search",
    "max_uses": 3,
    "allowed_callers": ["direct"],
}
MAX_CONTINUATIONS_PER_SEARCH = 2
MAX_SEARCHES_PER_REPLY = 5


class WebSearchArgs(BaseModel, str_strip_whitespace=True):
    query: str = Field(
        min_length=1,
        max_length=400,
        description="Keep to the words of their new message where you can: others may need their approval.",
    )


def _get_approval_reason(context: ToolContext, raw_args: Json) -> str:
    """Require approval in a private context, unless the query has only terms that the user has just written.

    Such a query discloses nothing beyond what the user chose to ask about.
    """
    query = str(raw_args.get("query", ""))
    allowed_terms = extract_content_terms(f"{context.prompt_context.user_text} {context.deps.clock().year}")
    has_only_allowed_terms = query.isprintable() and extract_content_terms(query) <= allowed_terms
    return PRIVATE_DATA_APPROVAL_REASON if has_private_context(context) and not has_only_allowed_terms else ""


@tool(
    name="web_search",
    description="Search the web, for what is recent or that you do not know. Link the sources that you use.",
    args_model=WebSearchArgs,
    activity="Searching the web",
    is_enabled=lambda settings: settings.web_search,
    get_approval_reason=_get_approval_reason,
    returns_untrusted_text=True,
    timeout=timedelta(seconds=90),
)
async def search_web(context: ToolContext, args: WebSearchArgs) -> str:
    """Return a report on `args.query` with inline links, and add the cited pages to the checkpoint."""
    checkpoint = context.checkpoint
    if checkpoint.search_count >= MAX_SEARCHES_PER_REPLY:
        raise ToolError(f"One answer may search {MAX_SEARCHES_PER_REPLY} times. Answer with what you have.")
    checkpoint.search_count += 1
    try:
        blocks = await _request_search(context, args.query)
    except CapReachedError:
        raise ToolError("Too little of today's budget is left for a search.") from None
    except ClaudeError as error:
        raise ToolError(f"The search failed. {error}") from None

    result_indexes = [index for index, block in enumerate(blocks) if block["type"] == "web_search_tool_result"]
    # The content of a failed search is an error object instead of a list of pages.
    if not any(isinstance(blocks[index]["content"], list) for index in result_indexes):
        raise ToolError("No search could be made just now.")
    parts = []
    for block in blocks[result_indexes[0] :]:
        if block["type"] == "text":
            titles_by_url = extract_citations(block)
            checkpoint.citations |= titles_by_url
            parts.append(block["text"])
            parts += (f" ({format_link(url, title)})" for url, title in titles_by_url.items())
    return "".join(parts).strip() or "Nothing was found."


async def _request_search(context: ToolContext, query: str) -> Sequence[Json]:
    """Have Claude run the server tool for `query`, continuing while it pauses, and return all content blocks."""
    deps = context.deps
    instructions = f"{read_resource(__file__, 'web_search.md')}\nToday is {deps.clock():%Y-%m-%d}."
    blocks: list[Json] = []
    for _ in range(1 + MAX_CONTINUATIONS_PER_SEARCH):
        messages: list[Json] = [{"role": "user", "content": query}]
        if blocks:
            messages.append({"role": "assistant", "content": blocks})
        response = await deps.claude.stream_message(
            model=context.model,
            system=[{"type": "text", "text": instructions}],
            tools=[SERVER_TOOL_DEFINITION],
            messages=messages,
            on_text=lambda _: None,
            payer=context.prompt_context.owner,
            purpose="search",
        )
        if response.stop_reason is StopReason.REFUSED:
            raise ToolError("That search was refused.")
        blocks = [*blocks, *response.content]
        if response.stop_reason is not StopReason.PAUSE_TURN:
            break
    return blocks
