"""Fake slash commands, controls and modals. Each interaction accepts one acknowledgement, within three seconds."""

import re
import time
from dataclasses import dataclass, field

from aiohttp import web

from adapters.transport.progress import PROGRESS_PANEL
from tests.fakes.discord import rules
from tests.fakes.discord.middleware import API_PREFIX, build_json_response
from tests.fakes.discord.rest import apply_message_changes, read_body
from tests.fakes.discord.state import DISCORD_BOT_ID, DM, EPHEMERAL, LOADING, DiscordApiError
from tests.support.waiting import wait_until

# Interaction types.
COMMAND = 2
COMPONENT = 3
MODAL_SUBMIT = 5

# Callback types.
RESPOND = 4
DEFER = 5
DEFER_UPDATE = 6
UPDATE = 7
MODAL = 9


@dataclass
class InteractionRecord:
    id: str
    user: str
    channel: dict
    source: dict | None
    sent_at: float = field(default_factory=time.monotonic)
    callback_type: int = 0
    original: dict | None = None
    is_answered: bool = False
    modal: dict | None = None
    follow_ups: list = field(default_factory=list)


class FakeInteractions:
    def __init__(self, state, gateway):
        self.state = state
        self.gateway = gateway
        self.by_token = {}

    def build_routes(self):
        return [
            web.post(API_PREFIX + "/interactions/{id}/{token}/callback", self.handle_callback),
            web.patch(API_PREFIX + f"/webhooks/{DISCORD_BOT_ID}/{{token}}/messages/@original", self.edit_original),
            web.post(API_PREFIX + f"/webhooks/{DISCORD_BOT_ID}/{{token}}", self.create_follow_up),
        ]

    def send_interaction(self, kind, data, user, channel, source=None):
        state = self.state
        interaction = InteractionRecord(state.generate_snowflake(), user, channel, source)
        self.by_token[f"token-{interaction.id}"] = interaction
        payload = {"id": interaction.id, "token": f"token-{interaction.id}", "type": kind, "data": data}
        payload |= {"application_id": DISCORD_BOT_ID, "version": 1, "attachment_size_limit": rules.MAX_UPLOAD_BYTES}
        payload |= {"channel": channel, "channel_id": channel["id"]}
        if server := state.servers.get(channel.get("guild_id")):
            member = state.serialize_member(server, user)
            member["permissions"] = str(state.compute_permissions(user, channel))
            payload |= {"guild_id": server.id, "member": member}
        else:
            payload["user"] = state.users[user]
        if source:
            payload["message"] = self._serialize_message(source)
        self.gateway.dispatch_event("INTERACTION_CREATE", payload, server_id=channel.get("guild_id"))
        return interaction

    def send_command(self, line, user, channel):
        """Send `line` as a slash command. Like Discord's client, accept only what the bot has registered."""
        name, subcommand, text = [*line.split(" ", 2), "", ""][:3]
        command = next((command for command in self.state.commands if command["name"] == name), None)
        assert command, f"/{name} is not registered"
        assert (1 if channel["type"] == DM else 0) in command["contexts"], f"/{name} is not offered here"
        options = []
        if subcommands := {option["name"]: option for option in command.get("options", [])}:
            # Discord has no bare form of a command with subcommands; its menu offers the first.
            subcommand = subcommand or next(iter(subcommands))
            assert subcommand in subcommands, f"/{name} {subcommand} is not registered"
            arguments = subcommands[subcommand].get("options", [])
            assert arguments or not text, f"/{name} {subcommand} takes no text"
            assert text or not any(option.get("required") for option in arguments), f"/{name} {subcommand} needs text"
            values = [{"type": 3, "name": arguments[0]["name"], "value": text}] if text else []
            options = [{"type": 1, "name": subcommand, "options": values}]
        data = {"id": command["id"], "type": 1, "name": name, "options": options}
        return self.send_interaction(COMMAND, data, user, channel)

    def use_control(self, message, label, user, selection=None):
        control = next((control for control in list_controls(message) if get_control_label(control) == label), None)
        assert control, f"no control is labeled {label!r}"
        data = {"custom_id": control["custom_id"], "component_type": control["type"]}
        if control["type"] != rules.BUTTON:
            data["values"] = [selection]
        return self.send_interaction(COMPONENT, data, user, self.state.channels[message["channel_id"]], message)

    def submit_modal(self, modal_interaction, input_text):
        (label,) = modal_interaction.modal["components"]
        value = {"type": rules.TEXT_INPUT, "custom_id": label["component"]["custom_id"], "value": input_text}
        data = {
            "custom_id": modal_interaction.modal["custom_id"],
            "components": [{"type": rules.LABEL, "component": value}],
        }
        return self.send_interaction(
            MODAL_SUBMIT, data, modal_interaction.user, modal_interaction.channel, modal_interaction.source
        )

    async def handle_callback(self, request):
        interaction = self.by_token[request.match_info["token"]]
        body, files = await read_body(request)
        if interaction.callback_type:
            raise DiscordApiError(400, 40060, "Interaction has already been acknowledged.")
        if time.monotonic() - interaction.sent_at > 3:
            raise DiscordApiError(404, 10062, "Unknown interaction")
        kind = body["type"]
        data = body.get("data", {})
        if kind == MODAL:
            rules.check_modal(data)
            interaction.modal = data
        elif kind in (RESPOND, DEFER):
            interaction.original = self._create_ephemeral_message(interaction, data)
        else:
            rules.require_valid(interaction.source, "there is no message to update")
            interaction.original = interaction.source
        if kind in (RESPOND, UPDATE):
            apply_message_changes(self.state, interaction.original, data, files)
            interaction.is_answered = True
        interaction.callback_type = kind
        return build_json_response({"interaction": {"id": interaction.id, "type": kind}})

    async def edit_original(self, request):
        interaction = self._get_acknowledged_interaction(request)
        message = interaction.original
        if not message["flags"] & EPHEMERAL and interaction.channel["type"] != DM:
            self.state.violations.append("answered an interaction where others can read it")
        body, files = await read_body(request)
        body["flags"] = body.get("flags", 0) | message["flags"] & ~LOADING
        apply_message_changes(self.state, message, body, files)
        interaction.is_answered = extract_message_text(message) != PROGRESS_PANEL.text
        return build_json_response(self._serialize_message(message))

    async def create_follow_up(self, request):
        interaction = self._get_acknowledged_interaction(request)
        body, files = await read_body(request)
        message = self._create_ephemeral_message(interaction, body)
        apply_message_changes(self.state, message, body, files)
        interaction.follow_ups.append(message)
        return build_json_response(self._serialize_message(message))

    def _get_acknowledged_interaction(self, request):
        interaction = self.by_token[request.match_info["token"]]
        if not interaction.original:
            raise DiscordApiError(404, 10015, "Unknown Webhook")
        return interaction

    def _create_ephemeral_message(self, interaction, data):
        if not data.get("flags", 0) & EPHEMERAL:
            self.state.violations.append("answered an interaction without making it ephemeral")
        return self.state.add_message(
            interaction.channel, DISCORD_BOT_ID, "", in_history=False, flags=data.get("flags", 0)
        )

    def _serialize_message(self, message):
        return self.state.serialize_message(message, with_content=True)


def list_controls(message):
    return [part for part in rules.walk_components(message["components"]) if "custom_id" in part]


def get_control_label(control):
    return control.get("label") or control["placeholder"]


def extract_message_text(message):
    """Return the text of `message` as it is displayed, without subtext markers and escapes."""
    texts = [
        part["content"] for part in rules.walk_components(message["components"]) if part["type"] == rules.TEXT_DISPLAY
    ]
    text = re.sub(r"(?m)^-# ", "", "\n".join(filter(None, [message["content"], *texts])))
    return re.sub(r"\\([^\w\s]|_)|(`[^`]+`)", lambda match: match[1] or match[2], text)


class DiscordCommandResponse:
    """The `CommandResponse` to an interaction: its original message and any follow-ups."""

    def __init__(self, driver, list_messages, user):
        self._driver = driver
        self._list_messages = list_messages
        self._user = user

    @classmethod
    async def wait_for_response(cls, driver, interaction):
        await wait_until(lambda: interaction.is_answered)
        return cls(driver, lambda: [interaction.original, *interaction.follow_ups], interaction.user)

    @property
    def messages(self):
        return self._list_messages()

    @property
    def text(self):
        return "\n".join(map(extract_message_text, self.messages))

    @property
    def labels(self):
        return [get_control_label(control) for message in self.messages for control in list_controls(message)]

    def is_replacement_of(self, panel):
        return self.messages[0] is panel.messages[0]

    async def click_control(self, label, *, user=None, input_text=None, selection=None):
        driver = self._driver
        matching_messages = [
            message for message in self.messages if label in map(get_control_label, list_controls(message))
        ]
        assert matching_messages, f"{label!r} is not among {self.labels}"
        user_id = driver.user_ids[user] if user else self._user
        interaction = driver.interactions.use_control(
            matching_messages[0], label, user_id, driver.resolve_id(selection)
        )
        await wait_until(lambda: interaction.modal or interaction.is_answered)
        if interaction.modal:
            assert input_text is not None, f"{label!r} opened a modal, but input_text is None"
            interaction = driver.interactions.submit_modal(interaction, input_text)
        return await DiscordCommandResponse.wait_for_response(driver, interaction)
