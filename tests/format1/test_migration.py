"""The migration changes exactly what `format2.py` lists, and no TTL."""

from tests.format1 import product
from tests.format1.format2 import MIGRATED_ENTRIES
from tests.format1.snapshot import ENTRIES, SLACK_ANA, decode_value
from tests.support.format1_data import dump_expiry_times, dump_values


async def test_the_migration_changes_only_the_listed_values(restored_redis):
    expected_values = await dump_values(restored_redis)
    expected_expiry_times = await dump_expiry_times(restored_redis)
    for key, entry in MIGRATED_ENTRIES.items():
        if entry != ENTRIES[key] and entry["type"] == "hash":
            expected_values[key] = {field.encode(): decode_value(value) for field, value in entry["value"].items()}
    expected_values["tactful:format"] = b"2"
    for owner, fact_id in ((SLACK_ANA, "vurc5j"), ("slack:T0TEAM:*team", "mtp2po")):
        expected_values[f"tactful:{{{owner}}}:changes"].append({b"refs": f'["fact:{fact_id}"]'.encode()})
        state = expected_values[f"tactful:{{{owner}}}:state"]
        state[b"fact_revision"] = b"%d" % (int(state[b"fact_revision"]) + 1)

    await product.migrate_storage()
    assert await dump_values(restored_redis) == expected_values
    assert await dump_expiry_times(restored_redis) == expected_expiry_times
