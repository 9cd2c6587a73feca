-- Extend many leases. Runs without the prelude.
-- KEYS: `state` and `due` of each partition. ARGV: the lease TTL, then each partition's name and token.
-- Returns 'held', 'cancelled' or 'lost' for each lease.
local lease_ttl = tonumber(ARGV[1])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local statuses = {}
for index = 1, #KEYS / 2 do
  local state_key, due_key = KEYS[2 * index - 1], KEYS[2 * index]
  local partition, token = ARGV[2 * index], ARGV[2 * index + 1]
  local holder_token, cancelled_token = unpack(redis.call('HMGET', state_key, 'token', 'cancelled'))
  if holder_token == token then
    redis.call('ZADD', due_key, 'XX', now + lease_ttl, partition)
    statuses[index] = cancelled_token == token and 'cancelled' or 'held'
  else
    statuses[index] = 'lost'
  end
end
return statuses
