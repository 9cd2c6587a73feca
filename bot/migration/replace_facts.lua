#!lua flags=allow-oom
-- Replace the facts that are unchanged since they were read, with their index entries, and log the change for caches.
-- KEYS: facts_key, search_index_key, change_log_key, state_key.
-- ARGV[1]: max_change_log_entries.
-- ARGV[2..]: for each fact, its id, old_json, new_json and entry (empty to keep the stored one).
local facts_key, search_index_key, change_log_key, state_key = unpack(KEYS)
local max_change_log_entries = ARGV[1]
local changed_refs = {}

for index = 2, #ARGV, 4 do
  local id, old_json, new_json, entry = unpack(ARGV, index, index + 3)
  local ref = 'fact:' .. id
  if redis.call('HGET', facts_key, id) == old_json then
    redis.call('HSET', facts_key, id, new_json)
    if entry ~= '' and redis.call('HEXISTS', search_index_key, ref) == 1 then
      redis.call('HSET', search_index_key, ref, entry)
    end
    changed_refs[#changed_refs + 1] = ref
  end
end

if #changed_refs > 0 then
  table.sort(changed_refs) -- The order of a scan differs between runs.
  local refs_json = cjson.encode(changed_refs)
  redis.call('XADD', change_log_key, 'NOMKSTREAM', 'MAXLEN', max_change_log_entries, '*', 'refs', refs_json)
  if redis.call('EXISTS', state_key) == 1 then redis.call('HINCRBY', state_key, 'fact_revision', 1) end
end
