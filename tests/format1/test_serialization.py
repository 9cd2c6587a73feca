"""The current models read and write the migrated JSON, and the current code writes the stored key names."""

import json
import re

import pytest

from tests.fakes.claude import ToolUse, respond_in_order
from tests.format1 import product
from tests.format1.format2 import MIGRATED_ENTRIES, NEW_KEY_PATTERN
from tests.format1.snapshot import (
    DISCORD_DM_ANA,
    ENCRYPTION_KEY,
    ENTRIES,
    PLATFORMS,
    SLACK_ANA,
    find_values,
    get_value,
)
from tests.support.waiting import wait_until

SET_FIELDS = {"blocked", "channels", "desk", "outsiders", "people", "roles", "shown", "started"}


def list_hash_values(pattern, field_prefix=""):
    hashes = find_values(pattern, MIGRATED_ENTRIES).values()
    return [value for fields in hashes for name, value in fields.items() if name.startswith(field_prefix)]


def list_items(pattern):
    return [item for items in find_values(pattern, MIGRATED_ENTRIES).values() for item in items]


STORED_JSON = {
    **{tier: list_hash_values(f"*}}:{tier}") for tier in ("turn", "fact", "episode", "summary")},
    "attachment": [file for line in list_items("*}:lines") for file in json.loads(line).get("files", ())],
    "draft": list_hash_values("{inbox}:progress:*", "draft"),
    "failure": list_items("*}:failures"),
    "job": list_hash_values("{inbox}:state:*", "payload:"),
    "line": list_items("*}:lines"),
    "posted": list_hash_values("{inbox}:progress:*", "posted"),
    "profile": [
        json.dumps({name: json.loads(value) for name, value in fields.items()})
        for fields in find_values("*}:profile").values()
    ],
    "reminder": list_hash_values("*}:reminders"),
    "report": [get_value("night:finished"), get_value("night:running")],
    "settings": list(find_values("*}:settings").values()),
}


def parse_with_sorted_sets(text):
    def sort_sets(fields):
        return {name: sorted(value) if name in SET_FIELDS else value for name, value in fields.items()}

    return json.loads(text, object_hook=sort_sets)


@pytest.mark.parametrize("record_type", STORED_JSON)
def test_stored_json_round_trips_through_the_current_model(record_type):
    assert STORED_JSON[record_type]
    for text in STORED_JSON[record_type]:
        assert parse_with_sorted_sets(product.reserialize_json(record_type, text)) == parse_with_sorted_sets(text)


async def test_slack_installations_are_decrypted(restored_redis):
    for key, tokens in PLATFORMS["slack"]["installations"].items():
        installation = await product.load_installation(restored_redis, ENCRYPTION_KEY, key)
        assert installation.items() >= (tokens | {"bot_user": "U0BOT"}).items()
        assert installation["installed_at"] > 0
        assert (installation["expires_at"] > 0) == bool(tokens["refresh_token"])


async def test_nightly_reports_are_loaded(restored_redis):
    for report, text in zip(await product.load_nightly_reports(restored_redis), STORED_JSON["report"], strict=True):
        assert report.items() >= json.loads(text).items()


def mask_message_ids(name):
    """Replace Slack timestamps, Discord message ids, reminder ids and conversation hashes in a key or hash field."""
    name = re.sub(r"\d{10}\.\d{6}|\b\d{19}\b|(?<=conversation:)\w+", "ID", name)
    return re.sub(r"(-reminders:.+:)\w{6}$", r"\1ID", name)


async def test_new_data_has_the_key_and_field_names_of_the_fixture(driver, start_bot, fetch_request, claude, redis):
    await start_bot(driver, excluded_keys="*")
    await fetch_request(driver, "My project codename is Grebe", room="general")
    claude.on_chat = respond_in_order(ToolUse("set_reminder", {"text": "stretch", "at": "PT20M"}), "Reminder set.")
    message = await driver.send_message("Remind me to stretch in 20 minutes")
    await wait_until(lambda: "Reminder set." in "".join(driver.list_replies(message)))
    await driver.run_command("memory remember Drinks rooibos")
    await driver.run_command("tactful guests on", user="root", room="general")
    keys = {key.decode() async for key in redis.scan_iter()} - {f"tactful:heard:{product.SHUTDOWN_PLATFORM}"}

    owner = SLACK_ANA if driver.platform == "slack" else DISCORD_DM_ANA
    suffixes = "state profile turn fact search changes ages unlearned unfolded unreconciled conversations reminders"
    assert {f"tactful:{{{owner}}}:{suffix}" for suffix in suffixes.split()} <= keys

    def build_pattern(key):
        """The fixture's queues and owners have different subsets of keys, so their names are compared without ids."""
        key = re.sub(r"\{(slack|discord):\w+:\w+\}", "{OWNER}", mask_message_ids(key))
        return re.sub(r"(\{inbox\}:(?:bell|progress)):.+", r"\1", key)

    new_keys = set(map(build_pattern, keys)) - set(map(build_pattern, ENTRIES))
    assert [key for key in new_keys if not NEW_KEY_PATTERN.fullmatch(key)] == []
    for pattern in ("{*:*:*}:state", "*}:profile", "*}:fields", "*}:room:*[^s]"):
        expected = {name for fields in find_values(pattern.replace("^", "!")).values() for name in fields}
        written = {name.decode() for key in await redis.keys(f"tactful:{pattern}") for name in await redis.hkeys(key)}
        assert written
        assert written <= expected
