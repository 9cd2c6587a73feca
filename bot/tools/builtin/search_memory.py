"""The `search_memory` tool. The owner and the audience come from the request, so no argument can widen either."""

import json
from datetime import date
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from bot.context.builder import recall_memory
from bot.context.prompt import serialize_hit, sort_hits_by_time
from bot.tools.definition import ToolContext, ToolError, tool
from bot.tools.paging import MAX_CHARS_PER_RESULT_PAGE
from memory.domain.records import Episode, Turn
from memory.recall.query import Query

SEARCH_BUDGET_CHARS = 6000
_MIN_SEARCH_DATE = date(1971, 1, 1)
_MAX_SEARCH_DATE = date(2999, 1, 1)


class SearchMemoryArgs(BaseModel):
    query: str = Field(min_length=1, max_length=2000, description="Words likely to be in what you look for.")
    first_day: date | None = None
    last_day: date | None = None


@tool(
    name="search_memory",  # Also listed in `egress.MEMORY_READING_TOOL_NAMES`.
    description="Search their facts, episodes and past messages, and the team's memory, "
    "as far as this room may hear them.",
    args_model=SearchMemoryArgs,
    activity="Searching memory",
)
async def search_memory(context: ToolContext, args: SearchMemoryArgs) -> str:
    """Return the best hits that fit one result page, as JSON lines in chronological order."""
    prompt_context = context.prompt_context
    if prompt_context.profile.is_paused:
        raise ToolError("Their memory is paused, so nothing is recalled.")
    date_range = None
    if args.first_day or args.last_day:
        date_range = (args.first_day or _MIN_SEARCH_DATE, args.last_day or _MAX_SEARCH_DATE)
    timezone = prompt_context.profile.effective_timezone
    query = Query(
        args.query,
        timezone=timezone,
        budget_chars=SEARCH_BUDGET_CHARS,
        date_range=date_range,
        applies_threshold=date_range is None,
    )
    recall_result = await recall_memory(context.deps.retriever, prompt_context, query)
    lines_by_hit = {}
    remaining_chars = MAX_CHARS_PER_RESULT_PAGE
    # The page is filled in rank order, so that an overflow drops the worst hits and not the newest.
    for hit in recall_result.hits:
        line = json.dumps(serialize_hit(hit, ZoneInfo(timezone)), ensure_ascii=False)
        remaining_chars -= len(line) + 1
        if remaining_chars < 0:
            break
        lines_by_hit[hit] = line
        is_untrusted_answer = isinstance(hit.record, Turn | Episode) and hit.record.is_untrusted
        context.checkpoint.has_untrusted_text |= is_untrusted_answer or prompt_context.is_untrusted_hit(hit)
    lines = [lines_by_hit[hit] for hit in sort_hits_by_time(lines_by_hit)]
    return "\n".join(lines) or "Nothing found that this room may hear."
