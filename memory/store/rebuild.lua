-- Replace the index entries of records that are unchanged since they were read, and remove those of expired records.
-- KEYS: records_key (one tier's hash), search_index_key, change_log_key.
-- ARGV[1]: max_change_log_entries.
-- ARGV[2..]: for each record, its id, ref, record_sha1 (of its JSON as it was read) and entry.
local records_key, search_index_key, change_log_key = unpack(KEYS)
local max_change_log_entries = ARGV[1]
local changed_refs = {}

for index = 2, #ARGV, 4 do
  local id, ref, record_sha1, entry = unpack(ARGV, index, index + 3)
  -- A record erased since the read must not regain an entry, and a deleted key must not be recreated without a TTL.
  if redis.call('HEXISTS', search_index_key, ref) == 1 then
    local record = redis.call('HGET', records_key, id)
    if not record then
      redis.call('HDEL', search_index_key, ref)
      changed_refs[#changed_refs + 1] = ref
    elseif redis.sha1hex(record) == record_sha1 then
      redis.call('HSET', search_index_key, ref, entry)
      changed_refs[#changed_refs + 1] = ref
    end
  end
end

if #changed_refs > 0 then
  local refs_json = cjson.encode(changed_refs)
  redis.call('XADD', change_log_key, 'NOMKSTREAM', 'MAXLEN', max_change_log_entries, '*', 'refs', refs_json)
end
