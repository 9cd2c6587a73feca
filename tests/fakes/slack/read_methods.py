"""The Web API methods that read. Each handler is named after its method, with `_` in place of `.`."""

from tests.fakes.slack.limits import SCOPE_PREFIXES, FakeSlackError, require_valid
from tests.fakes.slack.state import BOT_ID, BOT_USER_ID

_CONVERSATION_TYPES = {"channel": "public_channel", "group": "private_channel", "im": "im", "mpim": "mpim"}


class ReadMethods:
    def __init__(self, slack, team):
        self.slack = slack
        self.team = team

    def auth_test(self, team_id=None):
        team = self.team
        identity = {"team_id": team.id, "team": f"Team {team.id}", "user_id": BOT_USER_ID, "bot_id": BOT_ID}
        if team.enterprise:
            identity |= {"enterprise_id": team.enterprise, "is_enterprise_install": team.is_org_wide}
        return identity | ({"team_id": team.enterprise} if team.is_org_wide else {})

    def auth_teams_list(self):
        return {"teams": [{"id": self.team.id}]}

    def users_info(self, user):
        return {"user": self.team.get_user(user)}

    def users_list(self, team_id=None, **paging):
        self._require_team_id(team_id)
        return _build_page(
            "members", [user for user in self.team.users.values() if user["team_id"] == self.team.id], **paging
        )

    def usergroups_list(self, include_users=False, team_id=None):
        self._require_team_id(team_id)
        groups = self.team.groups.values()
        return {"usergroups": [group if include_users else group | {"users": []} for group in groups]}

    def users_conversations(self, types, user=BOT_USER_ID, team_id=None, exclude_archived=False, **paging):
        self._require_team_id(team_id)
        conversations = [
            self._describe_channel(conversation)
            for conversation in self.team.channels.values()
            if _CONVERSATION_TYPES[conversation.type] in types.split(",")
            and user in conversation.members
            and (conversation.type == "channel" or BOT_USER_ID in conversation.members)
        ]
        return _build_page("channels", conversations, **paging)

    def conversations_info(self, channel, include_num_members=False):
        conversation = self._get_readable_channel(channel, "read")
        count = {"num_members": len(conversation.members)} if include_num_members and conversation.type != "im" else {}
        return {"channel": self._describe_channel(conversation) | count}

    def conversations_members(self, channel, **paging):
        return _build_page("members", self._get_readable_channel(channel, "read").members, **paging)

    def conversations_open(self, users):
        return {"channel": {"id": self.team.get_dm_channel(self.team.get_user(users)["id"]).id}}

    def conversations_history(self, channel, **arguments):
        conversation = self._get_readable_channel(channel, "history")
        roots = [
            message
            for message in conversation.messages.values()
            if message.get("thread_ts", message["ts"]) == message["ts"]
        ]
        return self._build_message_page(conversation, [], roots[::-1], **arguments)

    def conversations_replies(self, channel, ts, **arguments):
        conversation = self._get_readable_channel(channel, "history")
        if ts not in conversation.messages:
            raise FakeSlackError("thread_not_found")
        root, *replies = conversation.list_thread(ts)
        # Every page starts with the root, regardless of `oldest` and `latest`.
        return self._build_message_page(conversation, [root], replies, **arguments)

    def chat_getPermalink(self, channel, message_ts):
        if (message := self.team.get_channel(channel).messages.get(message_ts)) is None:
            raise FakeSlackError("message_not_found")
        query = f"?thread_ts={message['thread_ts']}&cid={channel}" if "thread_ts" in message else ""
        path = f"archives/{channel}/p{message_ts.replace('.', '')}"
        return {"channel": channel, "permalink": f"https://team.slack.com/{path}{query}"}

    def files_info(self, file):
        if file not in self.team.files:
            raise FakeSlackError("file_not_found")
        return {"file": self.team.files[file]}

    def _build_message_page(
        self, conversation, leading_messages, messages, oldest="0", latest="inf", include_all_metadata=False, **paging
    ):
        if self.team.is_unlisted:
            paging["limit"] = min(15, int(paging.get("limit", 15)))
        page = _build_page(
            "messages",
            [message for message in messages if float(oldest) < float(message["ts"]) < float(latest)],
            **paging,
        )
        page["messages"] = [
            _build_history_entry(conversation, message, include_all_metadata)
            for message in leading_messages + page["messages"]
        ]
        return page

    def _describe_channel(self, conversation):
        fields = {
            "id": conversation.id,
            "context_team_id": self.team.id,
            "is_member": BOT_USER_ID in conversation.members,
        }
        return fields | ({"name": conversation.name} if conversation.name else {}) | conversation.flags

    def _get_readable_channel(self, channel, permission):
        conversation = self.team.get_channel(channel)
        if (scope := f"{SCOPE_PREFIXES[conversation.type]}:{permission}") not in self.team.scopes:
            raise FakeSlackError("missing_scope", needed=scope)
        if permission == "history" and BOT_USER_ID not in conversation.members:
            raise FakeSlackError("not_in_channel")
        return conversation

    def _require_team_id(self, team_id):
        require_valid(team_id == self.team.id or not self.team.is_org_wide, "missing_argument")


def _build_history_entry(conversation, message, include_all_metadata):
    message = {key: value for key, value in message.items() if value is not None}
    if not include_all_metadata and "metadata" in message:
        message["metadata"] = {"event_type": message["metadata"]["event_type"]}
    if "thread_ts" not in message and (replies := conversation.list_thread(message["ts"])[1:]):
        message |= {"thread_ts": message["ts"], "reply_count": len(replies), "latest_reply": replies[-1]["ts"]}
        message["reply_users"] = list(dict.fromkeys(reply.get("user") or reply["bot_id"] for reply in replies))[:5]
    return message


def _build_page(name, items, limit=100, cursor=""):
    require_valid(0 < int(limit) <= 1000, "invalid_limit")
    start = int(cursor or 0)
    end = start + int(limit)
    has_more = end < len(items)
    return {
        name: items[start:end],
        "has_more": has_more,
        "response_metadata": {"next_cursor": str(end) if has_more else ""},
    }
