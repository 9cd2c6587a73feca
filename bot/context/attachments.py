"""Selects the files that go into a prompt. Only references are stored, and the content is fetched each time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import RootModel

from adapters.contract.events import Attachment, ChannelRef
from adapters.contract.protocols import Adapter
from bot.jobs.stored_names import STORED_JSON_CONFIG
from bot.llm.responses import Json
from memory.conversation.model import ConversationMessage

MAX_RECENT_MESSAGES_FOR_ATTACHMENTS = 12
"""A file from further back is fetched again only if a new message names it."""


class _StoredAttachment(RootModel[Attachment]):
    model_config = STORED_JSON_CONFIG


@dataclass(frozen=True, slots=True)
class PromptAttachments:
    blocks_by_message_id: Mapping[str, Sequence[Json]] = field(default_factory=dict)
    notices: Sequence[str] = ()
    """What could not be read of the new messages' files. A problem with an older file was reported at the time."""


def serialize_attachments(attachments: Sequence[Attachment]) -> tuple[str, ...]:
    """Return the references to store in `ConversationMessage.files`."""
    return tuple(_StoredAttachment(attachment).model_dump_json() for attachment in attachments)


async def load_prompt_attachments(
    adapter: Adapter,
    channel_ref: ChannelRef,
    earlier_messages: Sequence[ConversationMessage],
    user_messages: Sequence[ConversationMessage],
    redact_secrets: Callable[[str], str],
) -> PromptAttachments:
    """Download and parse the messages' files, newest first, until the request's limits are reached."""
    messages = (*earlier_messages, *user_messages)
    if not any(message.files for message in messages):
        return PromptAttachments()
    # Imported here because Pillow is slow to import, and most conversations have no files.
    from bot.attachments.loader import MAX_ATTACHMENT_TOKENS_PER_REQUEST, MAX_FILES_PER_REQUEST, load_attachments

    user_text = " ".join(message.text for message in user_messages).casefold()
    blocks_by_message_id, notices = {}, list[str]()
    remaining_tokens, file_count = MAX_ATTACHMENT_TOKENS_PER_REQUEST, 0
    for age, message in enumerate(reversed(messages)):
        is_new = age < len(user_messages)
        attachments = [_StoredAttachment.model_validate_json(reference).root for reference in message.files]
        if not is_new and age >= MAX_RECENT_MESSAGES_FOR_ATTACHMENTS:
            attachments = [attachment for attachment in attachments if attachment.name.casefold() in user_text]
        if not attachments or (file_count >= MAX_FILES_PER_REQUEST and not is_new):
            continue
        loaded = await load_attachments(
            adapter, channel_ref, attachments, redact=redact_secrets, max_tokens=remaining_tokens
        )
        remaining_tokens -= loaded.token_count
        file_count += len(loaded.files)
        if loaded.blocks:
            blocks_by_message_id[message.id] = loaded.blocks
        if is_new:
            notices += loaded.notices
    return PromptAttachments(blocks_by_message_id, notices)
