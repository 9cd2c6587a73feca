"""Drives headless Chromium over its DevTools socket, with network access restricted to loopback."""

import asyncio
import itertools
import os
import shutil
import signal
from contextlib import asynccontextmanager

import aiohttp

from tests.support.waiting import wait_until

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
_CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--remote-debugging-port=0",
]


class BrowserTab:
    def __init__(self, socket):
        self._socket = socket
        self._command_ids = itertools.count(1)

    async def open_url(self, url):
        await self._send_command("Page.navigate", url=url)

    async def click_element(self, element_id):
        await wait_until(
            lambda: self._evaluate_script(f"(e => (e?.click(), !!e))(document.getElementById('{element_id}'))")
        )

    async def wait_for_text(self, text):
        async def has_text():
            return text in (await self._evaluate_script("document.body?.innerText") or "")

        await wait_until(has_text)

    async def _evaluate_script(self, expression):
        return (await self._send_command("Runtime.evaluate", expression=expression)).get("result", {}).get("value")

    async def _send_command(self, method, **params):
        command_id = next(self._command_ids)
        await self._socket.send_json({"id": command_id, "method": method, "params": params})
        while (response := await self._socket.receive_json()).get("id") != command_id:
            pass
        return response.get("result", {})


@asynccontextmanager
async def open_browser_tab(profile_directory):
    # Chromium will not start as root with its sandbox on.
    flags = [*_CHROMIUM_FLAGS, f"--user-data-dir={profile_directory}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    devnull = asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        CHROMIUM_PATH, *flags, "about:blank", stdout=devnull, stderr=devnull, start_new_session=True
    )
    try:
        port_file = profile_directory / "DevToolsActivePort"
        port, *_ = await wait_until(lambda: port_file.exists() and port_file.read_text().split(), timeout=60)
        async with aiohttp.ClientSession() as session:
            async with session.put(f"http://127.0.0.1:{port}/json/new") as response:
                page = await response.json()
            async with session.ws_connect(page["webSocketDebuggerUrl"]) as socket:
                yield BrowserTab(socket)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
