"""Downloads attachments, from Discord's own hosts only."""

import aiohttp
from yarl import URL

from adapters.contract.events import Attachment, ChannelRef
from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError
from adapters.discord import parsing
from adapters.discord.client import DiscordClient
from adapters.discord.errors import NotFoundError, map_errors
from adapters.discord.rooms import get_messageable

_CDN_URLS = ("https://cdn.discordapp.com", "https://media.discordapp.net")
_DOWNLOAD_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=10, sock_read=15)


class AttachmentDownloader:
    def __init__(self, client: DiscordClient, api_url: str | None) -> None:
        self._client = client
        self._allowed_origins = {_parse_origin(url) for url in (*_CDN_URLS, api_url) if url}

    async def download_attachment(self, channel_ref: ChannelRef, attachment: Attachment, max_bytes: int) -> bytes:
        if attachment.size > max_bytes:
            raise _build_too_large_error(max_bytes)
        try:
            return await self._download_url(attachment.url, max_bytes)
        except NotFoundError:
            url = await self._fetch_current_url(channel_ref, attachment)
            return await self._download_url(url, max_bytes)

    async def _fetch_current_url(self, channel_ref: ChannelRef, attachment: Attachment) -> str:
        """Return the current URL of `attachment`. URLs expire, and fetching the message again gives a new one."""
        with map_errors("find the file"):
            message = await get_messageable(self._client, channel_ref).fetch_message(int(attachment.message_id))
        for candidate in parsing.parse_attachments(message):
            if candidate.id == attachment.id:
                return candidate.url
        raise _build_not_found_error()

    async def _download_url(self, url: str, max_bytes: int) -> bytes:
        if _parse_origin(url) not in self._allowed_origins:
            raise PlatformRefusedError("That file is not on Discord's own hosts; attach it to a message instead.")
        content = bytearray()
        with map_errors("send the file"):
            async with aiohttp.request("GET", url, allow_redirects=False, timeout=_DOWNLOAD_TIMEOUT) as response:
                if response.status >= 500 or response.status == 429:
                    raise PlatformUnavailableError("Discord could not send the file just now; try again.")
                if response.status != 200:
                    raise _build_not_found_error()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > max_bytes:
                        raise _build_too_large_error(max_bytes)
        return bytes(content)


def _parse_origin(url: str) -> URL | None:
    try:
        return URL(url).origin()
    except ValueError:
        return None


def _build_not_found_error() -> NotFoundError:
    return NotFoundError("Discord no longer has that file; attach it again.")


def _build_too_large_error(max_bytes: int) -> PlatformRefusedError:
    return PlatformRefusedError(f"That file is over {max_bytes:,} bytes; send a smaller one.")
