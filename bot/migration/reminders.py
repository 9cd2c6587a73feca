"""Migrates reminders: `turns`, which mapped each source turn to its terms, becomes `turn_ids`."""

from bot.migration.store import MigrationStore, build_owner_key, build_replacements
from memory.domain.format1 import JsonObject


async def migrate_reminders(store: MigrationStore, owner: str) -> None:
    key = build_owner_key(owner, "reminders")
    async for page in store.scan_hash(key):
        await store.replace_values(key, build_replacements(page, _convert_reminder))


def _convert_reminder(reminder: JsonObject) -> JsonObject:
    converted = dict(reminder)
    if turns := converted.pop("turns", None):
        converted["turn_ids"] = list(turns)
    return converted
