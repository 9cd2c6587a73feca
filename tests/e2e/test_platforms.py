"""`tactful serve` as a team uses it, on Slack and on Discord."""

import asyncio
import json
import signal

from bot.commands.registry import COMMANDS
from tests.fakes.claude import Pause, Stall, respond_in_order
from tests.support.waiting import wait_until

SPECIAL_TEXTS = (
    "@everyone @here <!channel> <@U0BEN> <@&800000000000000001> <#C0GENERAL> https://example.com/?q=1",
    "```python\n**bold** _it_ ~~gone~~ ||spoiler|| `tick` [link](https://example.com) -# small > quote # head",
    "*_~`|>#" * 70,
    "😀" * 490,
    "<&>" * 160,
    "שלום مرحبا 你好 \u202e\u200b " + "long " * 90,
)


async def wait_for_replies(driver, message, *texts):
    await wait_until(lambda: driver.list_replies(message) == list(texts), timeout=60)


async def capture_prompt(driver, claude, text, **options):
    claude.on_chat = respond_in_order("Noted.")
    await wait_for_replies(driver, await driver.send_message(text, **options), "Noted.")
    return claude.chat_requests[-1].text


async def test_memory_survives_a_kill_and_a_nightly_run_until_it_is_cleared(deployment, driver, claude, redis):
    server = await deployment.start_server(TACTFUL_LOG_LEVEL="debug")
    claude.on_chat = respond_in_order(["What a ", Pause(resume := asyncio.Event()), "good name."])
    first_message = await driver.send_message("my cat is called Miso", room="general")
    await wait_until(lambda: [text.strip() for text in driver.list_replies(first_message)] == ["What a"])
    resume.set()
    await wait_for_replies(driver, first_message, "What a good name.")
    await capture_prompt(driver, claude, "my cat is afraid of the vet")

    claude.on_chat = respond_in_order(["Half of ", Stall()], "The whole answer.")
    interrupted = await driver.send_message("how old do cats get?", user="ben", room="random")
    await wait_until(lambda: driver.list_replies(interrupted))
    await server.kill()
    missed = await driver.send_message("are you there?")
    # When a platform token is set, the default command is `serve`.
    server = await deployment.start_server((), TACTFUL_LOG_LEVEL="debug")
    await wait_for_replies(driver, interrupted, "The whole answer.")
    await wait_for_replies(driver, missed, "The whole answer.")
    assert len(claude.chat_requests) == 5
    await server.wait_until(lambda: server.list_logs("nightly_run_finished"))

    public_prompt = await capture_prompt(driver, claude, "what do you know of my cat?", room="random")
    assert "Miso" in public_prompt
    assert "vet" not in public_prompt
    assert "Miso" not in await capture_prompt(driver, claude, "what is Ana's cat called?", user="ben")
    assert "called Miso" in (await driver.run_command("memory")).text

    nightly_run = await deployment.run("schedule", "--once")
    assert nightly_run.exit_code == 0
    assert "Failures: 0" in nightly_run.stdout
    panel = await driver.run_command("memory")
    assert "Has a cat called Miso" in panel.text
    assert "talk about a cat" in panel.text

    confirmation = await panel.click_control("Clear all")
    assert "Erased" in (await confirmation.click_control("Erase everything")).text
    assert "Miso" not in await capture_prompt(driver, claude, "what is my cat called?", room="general")
    assert not [key async for key in redis.scan_iter() if b"Miso" in (await redis.dump(key) or b"")]
    assert (await server.terminate()).exit_code == 0
    logs = [line for process in deployment.processes for line in process.list_logs()]
    assert [line for line in logs if line["level"] not in ("debug", "info")] == []


async def test_two_processes_share_the_work_and_take_over_from_each_other(deployment, driver, claude):
    # With a concurrency of 1, two simultaneous replies require both processes.
    single_worker = {"TACTFUL_CONCURRENCY": 1}
    first, second = await asyncio.gather(
        deployment.start_server(**single_worker), deployment.start_server(**single_worker)
    )
    claude.on_chat = respond_in_order(["Both ", Pause(resume := asyncio.Event()), "at once."])
    messages = [await driver.send_message("hello", user=user) for user in ("ana", "ben")]
    await wait_until(lambda: all(map(driver.list_replies, messages)))
    resume.set()
    for message in messages:
        await wait_for_replies(driver, message, "Both at once.")
    assert len(claude.chat_requests) == 2
    await driver.run_command("memory remember Likes tea")
    assert (await driver.run_command("memory")).text.count("Likes tea") == 1

    # A process that is suspended in mid-reply past its lease must not overwrite the other process's reply.
    second.suspend()
    claude.on_chat = respond_in_order(
        ["Stale ", Pause(resume_stale := asyncio.Event()), "words ", Stall()], "Fresh words."
    )
    message = await driver.send_message("take your time")
    await wait_until(lambda: driver.list_replies(message))
    first.suspend()
    resume_stale.set()
    second.resume()
    await wait_for_replies(driver, message, "Fresh words.")
    first.resume()
    await first.wait_until(lambda: first.list_logs("lease_lost"))
    assert (await first.terminate()).exit_code == 0
    assert driver.list_replies(message) == ["Fresh words."]

    # After SIGTERM, a process finishes its current reply and leaves new messages to the next process.
    claude.on_chat = respond_in_order(["Last ", Pause(resume := asyncio.Event()), "words."], "First words.")
    last = await driver.send_message("one more thing")
    await wait_until(lambda: driver.list_replies(last))
    second.send_signal(signal.SIGTERM)
    await second.wait_until(lambda: second.list_logs("draining"))
    waiting = await driver.send_message("and another", user="ben")
    resume.set()
    assert (await second.wait_for_exit()).exit_code == 0
    assert (driver.list_replies(last), driver.list_replies(waiting)) == (["Last words."], [])
    await deployment.start_server()
    await wait_for_replies(driver, waiting, "First words.")


async def test_panels_handle_special_characters_and_their_buttons_survive_a_restart(deployment, driver, claude):
    async def click_memory_control(label, **options):
        panel = await driver.run_command("memory")
        return await panel.click_control(label, **options)

    server = await deployment.start_server()
    for number, text in enumerate(SPECIAL_TEXTS * 2):
        assert "Remembered" in (await driver.run_command(f"memory remember {number} {text}")).text
    first_page = await driver.run_command("memory")
    await server.kill()
    await deployment.start_server()

    pages = [first_page]
    while "Next" in pages[-1].labels:
        pages.append(await pages[-1].click_control("Next"))
    assert len(pages) > 1
    assert "1 ```python **bold** _it_ ~~gone~~ ||spoiler||" in pages[-1].text
    corrected = await click_memory_control("Edit", input_text="Likes <b>tea</b> & *milk*")
    assert "Corrected" in corrected.text
    results = await click_memory_control("Search…", input_text="tea")
    assert "Likes <b>tea</b> & *milk*" in results.text
    assert "Forgotten: 2 facts" in (await results.click_control("Forget")).text
    panel = await click_memory_control("Time zone…", input_text="Tokyo")
    assert "Asia/Tokyo" in panel.text
    panel = await (await panel.click_control("Pause")).click_control("Resume")
    remembered = await panel.click_control("Remember…", input_text="Is left-handed\nand tall")
    shared = await remembered.click_control("Share")
    if driver.platform == "discord":
        shared = await shared.click_control("Pick a server", selection=driver.server.id)
    assert "Shared" in shared.text
    await click_memory_control("Export")
    [(name, content)] = await wait_until(lambda: driver.list_sent_files("ana"))
    exported = {json.loads(line).get("text") for line in content.splitlines()}
    assert name == "tactful-memory.jsonl"
    assert f"3 {SPECIAL_TEXTS[3]}" in exported
    if driver.platform == "slack":
        home = await driver.open_home()
        assert "left-handed" in home.text
        assert "page 2" in (await home.click_control("Next")).text

    assert "for admins" in (await driver.run_command("tactful", room="general")).text
    await check_admin_panels(driver, claude)


async def check_admin_panels(driver, claude):
    async def run_admin_command(line):
        return await driver.run_command(f"tactful {line}".strip(), user="root", room="general")

    for subcommand in COMMANDS[1].subcommands:
        argument = "k3abcd" if subcommand.argument and subcommand.argument.is_required else ""
        assert "failed on my side" not in (await run_admin_command(f"{subcommand.name} {argument}")).text
    persona = await (await run_admin_command("")).click_control("What would you like to do?", selection="persona")
    edited = await persona.click_control(
        "Edit", input_text=f"Talk like a pirate. {SPECIAL_TEXTS[0]} {SPECIAL_TEXTS[2]}"
    )
    assert "Talk like a" in edited.text
    await (await run_admin_command("cap")).click_control("Change each member's", input_text="1.25")
    await (await run_admin_command("model")).click_control("Pick a model", selection="claude-haiku-5-5")
    await (await run_admin_command("channels")).click_control("Allow a channel", selection="general")
    await (await run_admin_command("block")).click_control("Block a person", selection="ben")
    overview = (await run_admin_command("")).text
    assert [part for part in ("$1.25 for each", "claude-haiku-5-5", "the 1 listed") if part not in overview] == []

    blocked = await driver.send_message("hello", user="ben", room="general")
    assert "Talk like a pirate." in await capture_prompt(driver, claude, "hello", room="general")
    await wait_until(lambda: driver.list_replies(blocked))
    assert [request.model for request in claude.chat_requests] == ["claude-haiku-5-5"]
