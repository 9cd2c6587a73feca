-- Apply one change set to an owner, or nothing if a precondition fails. Returns 1 if it was applied, else 0.
-- KEYS: every key of OwnerKeys, in order.
-- ARGV[1]: options, a JSON object:
--   state_index, turn_index, erased_index, pending_episode_index: the indices in KEYS of the keys that are read
--   now: the Unix time, as a string
--   ttl_seconds: the TTL of each of KEYS, counted from renewed_at, or false to leave that key's TTL as it is
--   renews_ttl: whether to set renewed_at to now
--   counters, not_cleared_since, unerased_ids, unstored_ids, pending_episode_ids: the preconditions
-- ARGV[2..]: the commands, each as argument_count, name, key_index and then its arguments.
local options = cjson.decode(ARGV[1])
local state_key = KEYS[options.state_index]
local now = tonumber(options.now)

local function get_state_field(name)
  return redis.call('HGET', state_key, name) or '0'
end

-- A job that read its input before an erasure or a correction could otherwise write the old content back.
for name, expected in pairs(options.counters) do
  if get_state_field(name) ~= expected then return 0 end
end
if options.not_cleared_since and tonumber(options.not_cleared_since) <= tonumber(get_state_field('cleared_at')) then
  return 0
end
for _, id in ipairs(options.unerased_ids) do
  if redis.call('SISMEMBER', KEYS[options.erased_index], id) == 1 then return 0 end
end
for _, id in ipairs(options.unstored_ids) do
  if redis.call('HEXISTS', KEYS[options.turn_index], id) == 1 then return 0 end
end
for _, id in ipairs(options.pending_episode_ids) do
  if not redis.call('ZSCORE', KEYS[options.pending_episode_index], id) then return 0 end
end
if not options.renews_ttl and redis.call('EXISTS', state_key) == 0 then return 0 end

local index = 2
while index <= #ARGV do
  local last_index = index + 2 + tonumber(ARGV[index])
  redis.call(ARGV[index + 1], KEYS[tonumber(ARGV[index + 2])], unpack(ARGV, index + 3, last_index))
  index = last_index + 1
end

if options.renews_ttl then redis.call('HSET', state_key, 'renewed_at', options.now) end
local idle_seconds = now - tonumber(redis.call('HGET', state_key, 'renewed_at') or options.now)
for key_index, ttl_seconds in ipairs(options.ttl_seconds) do
  if ttl_seconds then redis.call('PEXPIRE', KEYS[key_index], math.ceil((ttl_seconds - idle_seconds) * 1000)) end
end
return 1
