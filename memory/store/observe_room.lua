-- Record a room's readers, and start a new epoch if it has gained one since the last observation.
-- Returns the epoch, and 1 if readers was passed and accepted as current, else 0.
-- KEYS: room_key, announced_readers_key.
-- ARGV: ttl_seconds, announcement_ttl_seconds (0 unless a membership event reported these readers),
--       and, unless the readers are unknown: readers (a JSON list), initial_epoch, next_epoch.
local room_key, announced_readers_key = unpack(KEYS)
local ttl_seconds, announcement_ttl_seconds, readers, initial_epoch, next_epoch = unpack(ARGV)
local epoch, previous_readers = unpack(redis.call('HMGET', room_key, 'era', 'readers'))

local function has_extra_reader(readers_json, baseline_json)
  local baseline = {}
  for _, reader in ipairs(cjson.decode(baseline_json)) do baseline[reader] = true end
  for _, reader in ipairs(cjson.decode(readers_json)) do
    if not baseline[reader] then return true end
  end
  return false
end

if readers and announcement_ttl_seconds ~= '0' then
  redis.call('SET', announced_readers_key, readers, 'EX', announcement_ttl_seconds)
elseif readers and has_extra_reader(redis.call('GET', announced_readers_key) or '[]', readers) then
  -- Only one process receives a membership event. The caller's cache lacks a reader who has joined, so it is stale.
  readers = nil
end

if readers and readers ~= previous_readers then
  if previous_readers and has_extra_reader(readers, previous_readers) then
    epoch = next_epoch
  else
    epoch = epoch or initial_epoch
  end
  redis.call('HSET', room_key, 'era', epoch, 'readers', readers)
end
redis.call('EXPIRE', room_key, ttl_seconds)
return {epoch or '', readers and 1 or 0}
