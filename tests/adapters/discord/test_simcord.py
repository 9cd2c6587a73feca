"""Runs the adapter against simcord, a third-party Discord simulator, as a check on the assumptions of our fake."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import discord
import simcord

from adapters.contract.components import Button, Modal, Panel, PanelRow, Select, SelectKind
from adapters.contract.events import MemberType, MessageDeleted, MessageEdited, RoomKind
from adapters.discord.adapter import DiscordAdapter
from adapters.discord.commands import sync_commands
from adapters.discord.config import DiscordConfig
from tests.fakes.event_sink import COMMANDS, MessageIdRecorder
from tests.support.waiting import wait_until

SERVER_ID = 700000000000000000


@asynccontextmanager
async def run_simulation(event_sink):
    """Run the adapter in simcord. This is not a fixture, because simcord must be entered and exited in one task."""
    adapter = DiscordAdapter(DiscordConfig("unused", servers=(str(SERVER_ID),), shard_count=1), COMMANDS)
    client = adapter.attach_event_sink(event_sink)
    async with simcord.run(client) as env:
        server = env.create_guild(id=SERVER_ID)
        ana = server.add_member(env.create_user("ana"))
        general = server.create_text_channel("general")
        await sync_commands(client, COMMANDS)
        yield SimpleNamespace(adapter=adapter, bot=client.user.mention, server=server, ana=ana, general=general)


async def test_mention_is_answered_in_pages_without_link_previews(event_sink):
    async with run_simulation(event_sink) as sim:
        await sim.ana.send(sim.general, "chatter")
        await sim.ana.send(sim.general, f"{sim.bot} hello")
        (message,) = event_sink.messages
        text = "See https://example.org " + "word " * 600
        async with sim.adapter.open_reply(message, message_ids=(), save_message_ids=MessageIdRecorder()) as reply:
            reply.append_text("See")
            await wait_until(lambda: sim.general.last_message.content == "See")
            await reply.send_final_text(text)

        posts = sim.general.history()[2:]
        assert message.text == "hello"
        assert message.room.kind == RoomKind.OPEN
        assert message.author.member_type == MemberType.MEMBER
        assert " ".join(post.content for post in posts).split() == text.split()
        assert [(post.flags.suppress_embeds, post.components) for post in posts] == [(True, [])] * 2


async def test_dm_author_has_the_shared_server(event_sink):
    async with run_simulation(event_sink) as sim:
        await sim.ana.send_dm("hello")
        assert event_sink.messages[0].author.servers == ((str(SERVER_ID), sim.server.name),)


async def test_edits_and_deletions_in_a_closed_room_are_reported(event_sink):
    async with run_simulation(event_sink) as sim:
        staff = sim.server.create_role("staff")
        secret = sim.server.create_text_channel(
            "secret", overwrites={staff: discord.PermissionOverwrite(view_channel=False)}
        )
        sent = await sim.ana.send(secret, f"{sim.bot} helo")
        await sim.ana.edit(sent, f"{sim.bot} hello")
        await sim.ana.delete(sent)

        assert event_sink.messages[0].room.kind is RoomKind.CLOSED
        assert [event.message.text for event in event_sink.list_events(MessageEdited)] == ["hello"]
        assert [event.message_id for event in event_sink.list_events(MessageDeleted)] == [str(sent.id)]


async def test_reply_chain_is_read(event_sink):
    async with run_simulation(event_sink) as sim:
        first = await sim.ana.send(sim.general, "the plan")
        await sim.ana.send(sim.general, f"{sim.bot} thoughts?", reply_to=first)
        thread_history = await sim.adapter.fetch_thread_history(event_sink.messages[0], after="")
        assert [message.text for message in thread_history.messages] == ["the plan"]


async def test_command_button_modal_and_select_run_their_command_lines(event_sink):
    async with run_simulation(event_sink) as sim:
        edit = Button("Edit", "memory edit k3", opens_modal=True)
        event_sink.panels = {
            "memory search tea": Panel("Found", rows=(PanelRow("Likes tea", "k3", (edit,)),)),
            "memory edit k3": Panel("Edit", modal=Modal("Edit", "The fact", "memory edit k3")),
            "memory edit k3 coffee": Panel("Where?", selects=(Select("Room", "memory share", SelectKind.CHANNEL),)),
        }
        search_result = await sim.ana.slash(sim.general, "memory search", words="tea")
        edit_result = await sim.ana.submit_modal(
            await sim.ana.click(search_result.response, label="Edit"), {"text": "coffee"}
        )
        await sim.ana.select(search_result.response, [sim.general])

        assert search_result.ephemeral
        assert edit_result.acknowledged
        assert [command.command_line for command in event_sink.commands] == [
            *event_sink.panels,
            f"memory share {sim.general.id}",
        ]
