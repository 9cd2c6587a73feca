from dataclasses import replace

import pytest

from adapters.contract.protocols import PlatformRefusedError, PlatformUnavailableError


@pytest.fixture
async def upload(ask_bot):
    """Send a message with one attachment, and return its `SentMessage` and `Message`."""
    return await ask_bot(files=[("notes.txt", "text/plain; charset=utf-8", b"some notes")])


@pytest.fixture
def download_file(adapter, upload):
    _, message = upload

    def download_file(max_bytes=100, **overrides):
        return adapter.download_attachment(
            message.channel_ref, replace(message.attachments[0], **overrides), max_bytes=max_bytes
        )

    return download_file


async def test_file_is_downloaded_after_its_url_has_expired(driver, upload, download_file):
    assert (upload[1].attachments[0].media_type, await download_file()) == ("text/plain", b"some notes")
    driver.state.url_version += 1
    assert await download_file() == b"some notes"


async def test_file_of_a_deleted_message_is_refused(driver, upload, download_file):
    driver.state.url_version += 1
    await driver.delete_message(upload[0])
    with pytest.raises(PlatformRefusedError):
        await download_file()


@pytest.mark.parametrize("declared_size", [10, 1])
async def test_oversized_file_is_refused_regardless_of_declared_size(download_file, declared_size):
    with pytest.raises(PlatformRefusedError, match="over 9 bytes"):
        await download_file(max_bytes=9, size=declared_size)


async def test_file_on_another_host_is_refused_without_a_request(driver, upload, download_file):
    # The first URL is the fake's own, under a host name that the adapter was not configured with.
    for url in (upload[1].attachments[0].url.replace("127.0.0.1", "localhost"), "not an address"):
        with pytest.raises(PlatformRefusedError, match="own hosts"):
            await download_file(url=url)
    assert driver.list_calls("GET /attachments") == []


async def test_cdn_outage_raises_unavailable_error(driver, download_file):
    driver.inject_fault("GET /attachments", 503)
    with pytest.raises(PlatformUnavailableError):
        await download_file()
