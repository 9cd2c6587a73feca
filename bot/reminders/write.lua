-- Stores one reminder. Returns 1, or 0 if it is new and its owner already has max_count reminders.
-- KEYS: the owner's reminder hash.
-- ARGV: reminder_id, reminder_json, max_count, min_ttl_ms.
local reminders_key = KEYS[1]
local reminder_id, reminder_json = ARGV[1], ARGV[2]
local max_count, min_ttl_ms = tonumber(ARGV[3]), tonumber(ARGV[4])

local is_new = redis.call('HEXISTS', reminders_key, reminder_id) == 0
if is_new and redis.call('HLEN', reminders_key) >= max_count then return 0 end
-- At maxmemory, Redis lets a script continue only once it has written, and an erasure must be able to withhold one.
if not is_new then redis.call('HDEL', reminders_key, reminder_id) end
redis.call('HSET', reminders_key, reminder_id, reminder_json)
if redis.call('PTTL', reminders_key) < min_ttl_ms then redis.call('PEXPIRE', reminders_key, min_ttl_ms) end
return 1
