"""The private response to a command, as a user reads and operates it."""

from adapters.transport.progress import PROGRESS_PANEL
from tests.fakes.slack import limits
from tests.fakes.slack.state import get_user_id
from tests.support.waiting import wait_until

_SELECTION_FIELDS = {"conversations_select": "selected_conversation", "users_select": "selected_user"}


class SlackCommandResponse:
    def __init__(self, driver, private_view):
        self._driver = driver
        self.private_view = private_view
        self.text = limits.extract_block_text(private_view.blocks)
        self._controls = [
            (block, element)
            for block in private_view.blocks
            if block["type"] == "actions"
            for element in block["elements"]
        ]
        self.labels = [_get_control_label(element) for _, element in self._controls]

    async def click_control(self, label, *, user=None, input_text=None, selection=None):
        user_id = get_user_id(user) if user else self.private_view.user
        block, element = self._controls[self.labels.index(label)]
        action = {"type": element["type"], "action_id": element["action_id"], "block_id": block.get("block_id", "b")}
        if element["type"] == "button":
            action["value"] = element.get("value")
        elif element["type"] == "static_select":
            options = element["options"]
            action["selected_option"] = next(
                option for option in options if selection in (option["value"], option["text"]["text"])
            )
        else:
            action[_SELECTION_FIELDS[element["type"]]] = self._driver.resolve_id(selection)
        response = await send_interaction(
            self._driver, user_id, "interactive", self._build_action_payload(user_id, action)
        )
        if input_text is None:
            return response
        assert response.private_view.surface == "modal", f"No modal opened. The response was: {response.text}"
        return await send_interaction(self._driver, user_id, "interactive", response.build_submission(input_text))

    def is_replacement_of(self, panel):
        return self.private_view.surface == "replacement" and self.private_view.channel == panel.private_view.channel

    def build_submission(self, input_text):
        [field] = [block for block in self.private_view.blocks if block["type"] == "input"]
        values = {field["block_id"]: {field["element"]["action_id"]: {"type": "plain_text_input", "value": input_text}}}
        view = self.private_view.view | {"state": {"values": values}}
        return self._build_user_fields(self.private_view.user) | {"type": "view_submission", "view": view}

    def _build_action_payload(self, user_id, action):
        payload = self._build_user_fields(user_id) | {"type": "block_actions", "actions": [action]}
        if self.private_view.view:
            return payload | {"container": {"type": "view"}, "view": self.private_view.view}
        channel = self.private_view.channel
        is_ephemeral = self.private_view.surface != "direct"
        return payload | {
            "container": {"type": "message", "channel_id": channel, "is_ephemeral": is_ephemeral},
            "channel": {"id": channel},
            "response_url": self._driver.slack.create_response_url(self._driver.team, user_id, channel),
        }

    def _build_user_fields(self, user_id):
        team = self._driver.team
        return {
            "user": {"id": user_id, "team_id": team.users[user_id]["team_id"]},
            "team": None if team.is_org_wide else {"id": team.id},
            "enterprise": {"id": team.enterprise} if team.enterprise else None,
            "is_enterprise_install": team.is_org_wide,
            "trigger_id": self._driver.slack.create_trigger(user_id),
        }


async def send_interaction(driver, user_id, kind, payload):
    """Deliver `payload`, and return the next non-ephemeral view that is displayed to `user_id`."""
    start_index = len(driver.team.private_views)
    assert await driver.slack.delivery.send_payload(kind, payload), f"The {kind} payload was not acknowledged in time."

    def list_responses():
        return [
            view
            for view in driver.team.private_views[start_index:]
            if view.user == user_id
            and view.surface != "ephemeral"
            and PROGRESS_PANEL.text not in limits.extract_block_text(view.blocks)
        ]

    return SlackCommandResponse(driver, (await wait_until(list_responses))[0])


def _get_control_label(element):
    return (element.get("text") or element["placeholder"])["text"]
