"""Downloads attachments from Slack and uploads files to it."""

import io

import aiohttp
from yarl import URL

from adapters.contract.components import File
from adapters.contract.events import Attachment
from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError
from adapters.slack.web_api import WebApiClient, map_network_errors

_SLACK_DOMAINS = (".slack.com", ".slack-gov.com")
_MAX_REDIRECTS = 3
_TRANSFER_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=10, sock_read=15)


async def download_attachment(api: WebApiClient, attachment: Attachment, *, max_bytes: int) -> bytes:
    size_error = PlatformRefusedError(f"The file is over {max_bytes:,} bytes: send a smaller one.")
    if attachment.size > max_bytes:
        raise size_error
    url = attachment.url
    for _ in range(_MAX_REDIRECTS + 1):
        # Validate every redirect target, because each request carries the bot token.
        if not is_slack_url(url, api.transport.api_url):
            raise PlatformRefusedError("The file is not kept by Slack: upload it instead of linking to it.")
        headers = {"Authorization": f"Bearer {await api.get_token()}"}
        with map_network_errors():
            async with api.transport.http_session.get(
                url, headers=headers, allow_redirects=False, timeout=_TRANSFER_TIMEOUT
            ) as response:
                if location := response.headers.get("Location"):
                    url = str(response.url.join(URL(location)))
                    continue
                _check_download_response(api, response)
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > max_bytes:
                        raise size_error
                return bytes(content)
    raise PlatformRefusedError("Slack kept redirecting the download: upload the file again.")


async def upload_file(api: WebApiClient, channel: str, file: File) -> None:
    content = file.content or b"\n"  # Slack refuses an empty file.
    upload_target = await api.call_with_retry("files.getUploadURLExternal", filename=file.name, length=len(content))
    with map_network_errors():
        body = io.BytesIO(content)  # aiohttp sends a stream in chunks, but would copy `bytes` whole.
        async with api.transport.http_session.post(
            upload_target["upload_url"], data=body, timeout=_TRANSFER_TIMEOUT, raise_for_status=True
        ):
            pass
    await api.call_with_retry(
        "files.completeUploadExternal", files=[{"id": upload_target["file_id"], "title": file.name}], channel_id=channel
    )


def is_slack_url(url: str, api_url: str) -> bool:
    """Return whether `url` may receive the bot token: it is HTTPS on a Slack domain, or has the origin of `api_url`."""
    try:
        parsed = URL(url)
        is_slack_host = parsed.scheme == "https" and parsed.port == 443 and (parsed.host or "").endswith(_SLACK_DOMAINS)
        return is_slack_host or parsed.origin() == URL(api_url).origin()
    except ValueError:
        return False


def _check_download_response(api: WebApiClient, response: aiohttp.ClientResponse) -> None:
    if response.status == 429 or response.status >= 500:
        raise PlatformUnavailableError("Slack failed to send the file: try again shortly.")
    if response.status != 200:
        raise PlatformRefusedError("Slack no longer has the file: upload it again.")
    # Without the files:read scope, Slack responds with a sign-in page and status 200.
    if response.content_type == "text/html" and "Content-Disposition" not in response.headers:
        fix = "add the files:read scope on the app's OAuth & Permissions page and reinstall it"
        api.transport.once_logger.warn_once("slack_download_refused", fix=fix)
        raise PlatformRefusedError(f"Slack does not let the app read files: {fix}.")
