from dataclasses import replace

import pytest

from adapters.contract.protocols import PlatformRefusedError
from adapters.slack import files
from tests.fakes.slack import SlackDriver

NOTES_FILE = ("notes.txt", "text/plain", b"0123456789")


async def test_html_file_is_downloaded_but_a_sign_in_page_is_rejected(driver, adapter, send_and_receive):
    _, message = await send_and_receive(files=[("page.html", "text/html", b"<p>Hi")])
    assert await adapter.download_attachment(message.channel_ref, message.attachments[0], max_bytes=99) == b"<p>Hi"
    driver.team.scopes.remove("files:read")
    with pytest.raises(PlatformRefusedError, match="files:read"):
        await adapter.download_attachment(message.channel_ref, message.attachments[0], max_bytes=99)


async def test_redirect_is_followed_only_within_slack(driver, adapter, send_and_receive):
    _, message = await send_and_receive(files=[NOTES_FILE])
    [file] = message.attachments
    redirected_file = replace(file, url=f"{driver.slack.url}/moved?to={file.url}")
    assert await adapter.download_attachment(message.channel_ref, redirected_file, max_bytes=99) == NOTES_FILE[2]
    async with SlackDriver() as other_server:
        external_file = replace(file, url=f"{driver.slack.url}/moved?to={other_server.slack.url}/api/auth.test")
        with pytest.raises(PlatformRefusedError, match="not kept by Slack"):
            await adapter.download_attachment(message.channel_ref, external_file, max_bytes=99)
        assert other_server.slack.calls == []


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://files.slack.com/files-pri/T1-F1/a.png", True),
        ("https://files.slack-gov.com/a", True),
        ("http://files.slack.com/a", False),
        ("https://files.slack.com.example.com/a", False),
        ("https://files.slack.com@example.com/a", False),
        ("https://notslack.com/a", False),
        ("", False),
    ],
)
def test_is_slack_url_accepts_only_https_slack_hosts(url, expected):
    assert files.is_slack_url(url, "https://slack.com/api/") is expected


async def test_slack_connect_file_is_resolved_before_download(driver, adapter, event_sink, send_and_receive):
    _, message = await send_and_receive(files=[NOTES_FILE])
    stub = {"id": message.attachments[0].id, "file_access": "check_file_info"}
    channel = driver.get_channel("dm")
    await driver.emit_event(driver.insert_message(channel, "again", files=[stub]), channel)
    attachment = event_sink.messages[1].attachments[0]
    assert await adapter.download_attachment(message.channel_ref, attachment, max_bytes=99) == NOTES_FILE[2]
