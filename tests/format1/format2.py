"""The fixture as it must be after the migration to format 2. Every difference is listed here, as a literal."""

import copy
import json
import re

from tests.format1.snapshot import ENTRIES, MEMORY_EXPORT, SLACK_ANA

NEW_KEY_PATTERN = re.compile(
    r"tactful:(\{action:\w+\}:(state|offer)|\{OWNER\}:actions|(location|channel-messages|recent-messages):.+)"
)
NEW_HASH_FIELDS = {"has_withheld", "is_summary_untrusted"}
_RECORD_CHANGES = [
    # The key, the record's id, the removed fields and the added fields.
    (f"{{{SLACK_ANA}}}:fact", "vurc5j", {"borrowed"}, {"sources": {"is_unknown": True}}),
    ("{slack:T0TEAM:*team}:fact", "mtp2po", set(), {"is_by_admin": True}),
    (f"{{{SLACK_ANA}}}:reminders", "mwj7xx", {"turns"}, {"turn_ids": ["import:1"]}),
]
_EXPORT_CHANGES = [
    (
        b'"quote": "renew my passport", "borrowed": ["georgia"]',
        b'"sources": {"is_unknown": true}, "quote": "renew my passport"',
    ),
    (b'"author_name": "Ana"', b'"author_name": "Ana", "is_by_admin": true'),
]


def _build_migrated_entries():
    entries = copy.deepcopy(ENTRIES)
    entries["tactful:format"]["value"] = "2"
    for key, record_id, removed_names, added_fields in _RECORD_CHANGES:
        records = entries[f"tactful:{key}"]["value"]
        fields = {name: value for name, value in json.loads(records[record_id]).items() if name not in removed_names}
        records[record_id] = json.dumps(fields | added_fields, ensure_ascii=False, separators=(",", ":"))
    return entries


def _build_migrated_export():
    export = re.sub(rb'("tier": "\w+")(, "version": 1)?', rb'\1, "version": 2', MEMORY_EXPORT)
    for old_text, new_text in _EXPORT_CHANGES:
        export = export.replace(old_text, new_text)
    return export


MIGRATED_ENTRIES = _build_migrated_entries()
MIGRATED_EXPORT = _build_migrated_export()
