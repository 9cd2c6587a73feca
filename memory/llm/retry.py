"""Retries a model call whose output is invalid, and stores the last failure for an operator to inspect."""

from collections.abc import Awaitable, Callable

import structlog
from pydantic import AwareDatetime

from memory.domain.owner import Owner
from memory.domain.stored_model import StoredModel
from memory.llm.protocol import InvalidOutputError, Purpose
from memory.store.changes import ChangeSet, OwnerState, Preconditions
from memory.store.memory_store import MemoryStore

MAX_ATTEMPTS = 2
MAX_OUTPUT_CHARS = 8000

log = structlog.get_logger()


class OutputFailure(StoredModel):
    at: AwareDatetime
    purpose: str
    reason: str
    output: str


async def retry_invalid_output[ResultT](
    store: MemoryStore, owner: Owner, state: OwnerState, purpose: Purpose, generate: Callable[[], Awaitable[ResultT]]
) -> ResultT:
    """Return the result of `generate`, which calls the model and validates its output, in up to `MAX_ATTEMPTS`.

    Raises the last `InvalidOutputError`, after storing it under `owner`. Load `state` before the call's input: after
    a later erasure the call is not retried and the output is not stored, because both may hold the erased text.
    """
    for _ in range(MAX_ATTEMPTS - 1):
        try:
            return await generate()
        except InvalidOutputError as error:
            if (await store.load_state(owner)).erasure_count != state.erasure_count:
                raise
            log.info("invalid_model_output_retried", owner=str(owner), purpose=purpose, reason=error.reason)
    try:
        return await generate()
    except InvalidOutputError as error:
        log.warning("invalid_model_output", owner=str(owner), purpose=purpose, reason=error.reason)
        output = error.output[:MAX_OUTPUT_CHARS]
        failure = OutputFailure(at=store.clock(), purpose=purpose, reason=error.reason, output=output)
        changes = ChangeSet(failure_json=failure.to_json(), marks_due=False)
        await store.commit(owner, changes, Preconditions(erasure_count=state.erasure_count))
        raise


async def load_output_failures(store: MemoryStore, owner: Owner) -> list[OutputFailure]:
    """Return the failures stored under `owner`, newest first."""
    return [OutputFailure.model_validate_json(failure) for failure in await store.load_serialized_failures(owner)]
