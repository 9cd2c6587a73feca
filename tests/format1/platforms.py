"""Restore the fake platforms to their state at capture time, and replay the recorded controls."""

from tests.fakes.discord.interactions import DiscordCommandResponse, InteractionRecord
from tests.fakes.discord.state import COMPONENTS_V2, DISCORD_BOT_ID, EPHEMERAL
from tests.fakes.driver import SentMessage
from tests.fakes.slack import SlackDriver
from tests.fakes.slack.command_response import SlackCommandResponse, send_interaction
from tests.fakes.slack.server import ResponseUrlState
from tests.fakes.slack.state import PrivateView, StreamState
from tests.format1.snapshot import PLATFORMS, replace_origins


def get_message(name):
    return SentMessage(**PLATFORMS["messages"][name])


def restore_slack(slack):
    """Restore T0TEAM into the driver `slack`, and return drivers for the two OAuth workspaces by team id."""
    server = slack.slack
    server.enforces_rate_limits = False
    recorded = replace_origins(PLATFORMS["slack"], {"slack": server.url})
    paused = SlackDriver(team="T0PAUSED", slack=server)
    grid = SlackDriver(team="T0GRID", enterprise="E0GRID", slack=server)
    server.tokens[recorded["installations"]["T0PAUSED:T0PAUSED"]["token"]] = paused.team
    # The access token of this installation has expired, so only its refresh token is valid.
    server.oauth._grants[recorded["installations"]["E0GRID:T0GRID"]["refresh_token"]] = grid.team
    slack.team.add_user("eve")
    paused.team.add_user("eve")
    slack.team.add_channel("partners", ["ana", "ben", "guest"], is_private=True)
    for team_id, state in recorded["teams"].items():
        team = server.teams[team_id]
        for channel_id, messages in state["messages"].items():
            channel = (
                team.get_dm_channel(f"U{channel_id[1:]}") if channel_id.startswith("D") else team.channels[channel_id]
            )
            channel.messages.update({message["ts"]: message for message in messages})
        team.streams.update({ts: StreamState(server.get_time(), mode) for ts, mode in state["open_streams"].items()})
        for file_id, upload in state["files"].items():
            team.files[file_id], server.file_contents[file_id] = upload["file"], upload["text"].encode()
    return {"T0PAUSED": paused, "T0GRID": grid}


def restore_discord(discord):
    state = discord.state
    recorded = replace_origins(PLATFORMS["discord"], {"discord": state.origin})
    discord.get_channel("dm", "ana")
    for message in recorded["messages"]:
        state.messages[message["channel_id"]][message["id"]] = message
    state.files.update({file_id: text.encode() for file_id, text in recorded["files"].items()})
    discord.rest.reply_targets.update(recorded["answers"])


async def press_button(driver, name, **options):
    """Press the recorded button `name` as Ana in her DM, and return the resulting panel."""
    button = PLATFORMS[driver.platform]["buttons"][name]
    if driver.platform == "slack":
        panel = PrivateView("U0ANA", [{"type": "actions", "elements": [button]}], "answer", "D0ANA")
        return await SlackCommandResponse(driver, panel).click_control(button["text"]["text"], **options)
    message = _build_discord_panel(driver, button)
    return await DiscordCommandResponse(driver, lambda: [message], driver.user_ids["ana"]).click_control(
        button["label"], **options
    )


async def submit_modal(driver, text):
    """Submit the recorded modal with `text` as Ana, and return the resulting panel."""
    if driver.platform == "slack":
        view = replace_origins(PLATFORMS["slack"]["modal"], {"slack": driver.slack.url})
        response_id = view["private_metadata"].partition("/respond/")[2].partition('"')[0]
        driver.slack.response_urls[response_id] = ResponseUrlState(
            driver.team, "U0ANA", "D0ANA", driver.slack.get_time()
        )
        modal = SlackCommandResponse(driver, PrivateView("U0ANA", view["blocks"], "modal", view=view))
        return await send_interaction(driver, "U0ANA", "interactive", modal.build_submission(text))
    source = _build_discord_panel(driver, PLATFORMS["discord"]["buttons"]["edit"])
    opened = InteractionRecord(
        "", driver.user_ids["ana"], driver.get_channel("dm"), source, modal=PLATFORMS["discord"]["modal"]
    )
    return await DiscordCommandResponse.wait_for_response(driver, driver.interactions.submit_modal(opened, text))


def _build_discord_panel(discord, button):
    components = [{"type": 1, "components": [button]}]
    flags = EPHEMERAL | COMPONENTS_V2
    return discord.state.add_message(
        discord.get_channel("dm"), DISCORD_BOT_ID, "", in_history=False, flags=flags, components=components
    )
