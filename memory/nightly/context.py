"""The state and helpers that the steps of the nightly job share while they process one owner."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from memory.domain.owner import Owner
from memory.llm.protocol import InvalidOutputError, ModelUnavailableError, Purpose, RejectedOutputError, StructuredModel
from memory.llm.retry import retry_invalid_output
from memory.resources import read_resource
from memory.store.changes import ChangeSet, OwnerState, Preconditions
from memory.store.memory_store import MemoryStore
from memory.text.grounding import find_ungrounded_terms

MAX_FAILURES_PER_STEP = 3
"""A step skips input for which the model's output is invalid. After this many, it stops until the next run."""

_PROMPT_FILES_BY_PURPOSE: Mapping[Purpose, str] = {
    "episodes": "episodes.md",
    "summary": "summary.md",
    "reconciliation": "reconciliation.md",
}


class ConcurrentModificationError(Exception):
    """The owner's memory was changed after a step read it. That write also keeps the owner due for the next run."""


@dataclass(slots=True)
class NightlyResult:
    change_counts: Counter[str] = field(default_factory=Counter)
    """The number of changes by label. The labels are stored in the run's report and printed."""
    call_count: int = 0
    failures: list[tuple[Purpose, str]] = field(default_factory=list)
    """The purpose and reason of each invalid model output. A reason contains no user content."""
    unavailable_error: ModelUnavailableError | None = None
    """The error that postponed the steps that need the model."""
    diff: list[str] = field(default_factory=list)
    """One line for each fact that reconciliation removed or kept. It contains the text of the facts."""
    next_due_at: datetime | None = None
    """When to process the owner again, or None if the owner has expired."""

    @property
    def is_outage(self) -> bool:
        """Whether the model is unavailable to all owners. A spending cap, which has a `retry_at`, is not an outage."""
        return self.unavailable_error is not None and self.unavailable_error.retry_at is None


@dataclass(slots=True)
class NightlyContext:
    """The context of one owner's steps. It implements `StructuredModel`, so that it sees every call that they make."""

    store: MemoryStore
    model: StructuredModel | None
    owner: Owner
    is_dry_run: bool
    redis_semaphore: asyncio.Semaphore
    """Held while the owner is processed, except during model calls."""
    result: NightlyResult = field(default_factory=NightlyResult)

    async def generate_structured[SchemaT: BaseModel](
        self, schema: type[SchemaT], *, instructions: str, data: str, owner: Owner, purpose: Purpose
    ) -> SchemaT:
        """Call the model and count the call. Raises `ModelUnavailableError` if `model` is None."""
        if self.model is None:
            raise ModelUnavailableError("no model")
        self.result.call_count += 1
        self.redis_semaphore.release()
        try:
            return await self.model.generate_structured(
                schema, instructions=instructions, data=data, owner=owner, purpose=purpose
            )
        except ModelUnavailableError:
            self.result.call_count -= 1
            raise
        finally:
            await self.redis_semaphore.acquire()

    async def generate_validated[SchemaT: BaseModel, ResultT](
        self,
        state: OwnerState,
        purpose: Purpose,
        schema: type[SchemaT],
        data: Mapping[str, Any],
        validate: Callable[[SchemaT], ResultT],
    ) -> ResultT:
        """Send `data` with the prompt for `purpose`, and return what `validate` returns for the model's output.

        If `validate` raises `RejectedOutputError`, the call is retried with its feedback, except in a dry run. Raises
        `InvalidOutputError` if every attempt fails, and `ConcurrentModificationError` if `state` predates an erasure.
        """
        instructions = read_resource(__file__, _PROMPT_FILES_BY_PURPOSE[purpose])
        model_input = dict(data)

        async def generate_result() -> ResultT:
            # `data` may contain erased text, so it is never sent after an erasure.
            if (await self.store.load_state(self.owner)).erasure_count != state.erasure_count:
                raise ConcurrentModificationError
            input_json = json.dumps(model_input, ensure_ascii=False, separators=(",", ":"))
            output = await self.generate_structured(
                schema, instructions=instructions, data=input_json, owner=self.owner, purpose=purpose
            )
            try:
                return validate(output)
            except RejectedOutputError as error:
                model_input["last_answer_was_rejected"] = error.feedback
                raise InvalidOutputError(error.reason, output.model_dump_json()) from error

        if self.is_dry_run:
            return await generate_result()
        return await retry_invalid_output(self.store, self.owner, state, purpose, generate_result)

    async def commit_changes(self, changes: ChangeSet, preconditions: Preconditions) -> None:
        """Apply `changes` without marking the owner due. A dry run writes nothing.

        Raises `ConcurrentModificationError` if `preconditions` do not hold.
        """
        if self.is_dry_run:
            return
        if not await self.store.commit(self.owner, replace(changes, marks_due=False), preconditions):
            raise ConcurrentModificationError

    @contextmanager
    def capture_failure(self, purpose: Purpose) -> Iterator[None]:
        """Suppress an `InvalidOutputError` from the block, and add it to `result.failures`."""
        try:
            yield
        except InvalidOutputError as error:
            self.result.failures.append((purpose, error.reason))

    def has_reached_failure_limit(self, purpose: Purpose) -> bool:
        return sum(failed_purpose == purpose for failed_purpose, _ in self.result.failures) >= MAX_FAILURES_PER_STEP


def require_grounded(texts: Iterable[str], sources: Iterable[str]) -> None:
    """Raise `RejectedOutputError` if `texts` contain a name or a number that is not in `sources`."""
    if ungrounded_terms := find_ungrounded_terms(texts, sources):
        raise RejectedOutputError("names or numbers that were not in the input", ", ".join(sorted(ungrounded_terms)))
