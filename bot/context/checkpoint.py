"""The resumable state of one reply. It is saved after every step, so that another worker can finish the reply."""

from typing import Annotated

from pydantic import BaseModel, Field

from bot.llm.responses import Json
from memory.domain.audience import Audience
from memory.erasure.guard import ErasureCounters, ErasureGuard


class Checkpoint(BaseModel, serialize_by_alias=True, validate_by_name=True):
    """What the attempts at one reply have produced so far: its steps, tool results, text and footer.

    Stored as JSON under the aliases. Unknown keys are ignored, so changing an alias silently drops its value.
    """

    audience: Annotated[str, Field(alias="audience")]
    erasure_counters: Annotated[ErasureCounters, Field(alias="erasures")]
    """As they were when the prompt was read."""
    prefix_hash: Annotated[str, Field(alias="prefix")] = ""
    """A hash of the prompt before `user_blocks`. Claude's thinking blocks are valid only after the same prefix."""
    user_blocks: Annotated[list[Json], Field(alias="opening")] = []
    """The new messages with the recalled memory. They stay the same for every step."""
    steps: Annotated[list[Json], Field(alias="steps")] = []
    """Claude's messages, verbatim, and the tool results between them."""
    tool_results: Annotated[dict[str, Json], Field(alias="results")] = {}
    """The results of the last step's finished calls, by call id."""
    started_call_ids: Annotated[set[str], Field(alias="started")] = set()
    """The last step's non-idempotent calls that have been started, and must not be started again."""
    long_results: Annotated[dict[str, str], Field(alias="long_results")] = {}
    """The full text of results that Claude was shown one page of, by call id."""
    call_summaries: Annotated[list[tuple[str, str]], Field(alias="done")] = []
    """Each call's tool name and a summary of its outcome, to show Claude when `steps` cannot be sent again."""
    text: Annotated[str, Field(alias="text")] = ""
    footer_lines: Annotated[list[str], Field(alias="notes")] = []
    """Only code writes these, so they never claim something that did not happen."""
    citations: Annotated[dict[str, str], Field(alias="sources")] = {}
    """The titles of the web pages that searches cited, by URL."""
    search_count: Annotated[int, Field(alias="searches")] = 0
    provenance: Annotated[set[str], Field(alias="shown")] = set()
    """The owners whose words or memory were in the prompt."""
    source_ids: Annotated[set[str], Field(alias="source_ids")] = set()
    """The records that were recalled into the prompt."""
    action_codes: Annotated[list[str], Field(alias="action_codes")] = []
    """The actions whose buttons have not been shown yet."""
    has_untrusted_text: Annotated[bool, Field(alias="has_outside_text")] = False
    """The prompt or a tool result held text that neither the bot nor the user wrote."""
    has_private_data: Annotated[bool, Field(alias="has_private")] = False
    """`user_blocks` or the history holds something whose audience is narrower than the open workspace."""
    is_approval_unavailable: Annotated[bool, Field(alias="is_unattended")] = False
    """An approval request went unanswered, so no more are sent."""
    has_forgotten: Annotated[bool, Field(alias="has_forgotten")] = False
    """The `forget` tool ran, so this exchange is not stored."""
    is_final: Annotated[bool, Field(alias="is_final")] = False
    """`text` is Claude's complete answer, as opposed to a partial one or an error message."""

    @property
    def footer(self) -> str:
        return "\n".join(dict.fromkeys(self.footer_lines))

    def clear_content(self) -> Checkpoint:
        """Return a copy without any text. It keeps the names of the tools that ran, so that they are not run again."""
        return Checkpoint(
            audience=self.audience,
            erasure_counters=self.erasure_counters,
            call_summaries=[(tool_name, "") for tool_name, _ in self.call_summaries],
            action_codes=self.action_codes,
            has_forgotten=self.has_forgotten,
        )

    def mark_final(self) -> None:
        """Mark `text` as the complete answer, and drop the prompt, which no later attempt needs."""
        self.is_final = True
        self.user_blocks, self.steps, self.long_results = [], [], {}
        self.call_summaries = self.clear_content().call_summaries


def resume_checkpoint(saved: Checkpoint | None, audience: Audience, guard: ErasureGuard) -> Checkpoint:
    """Return the checkpoint to continue from: `saved` if its content may still be used, and otherwise an empty one.

    Content is dropped if the room's audience has changed or, unless the answer is complete, if anything was erased.
    """
    if saved is None:
        return Checkpoint(audience=audience, erasure_counters=guard.counters)
    if saved.audience == audience and (saved.is_final or guard.is_unchanged_since(saved.erasure_counters)):
        guard.provenance.add_owners(saved.provenance)
        guard.provenance.source_ids |= saved.source_ids
        return saved
    cleared = saved.clear_content()
    cleared.audience, cleared.erasure_counters = audience, guard.counters
    return cleared
