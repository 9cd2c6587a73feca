-- Lease the partition if it is due. The lease is stored as the next due time, so an expired one needs no cleanup.
-- Returns {attempt, first jobs, progress fields, 1 if the head was claimed before}, or {} if nothing was leased.
local token, lease_ttl = ARGV[2], tonumber(ARGV[3])

local due_at = tonumber(redis.call('ZSCORE', due_key, partition))
if not due_at or due_at > now or #schedule_partition(now + lease_ttl) == 0 then return {} end
redis.call('HSET', state_key, 'token', token)
local was_claimed = redis.call('HEXISTS', state_key, 'attempt')
local attempt = redis.call('HINCRBY', state_key, 'attempt', 1)
return {attempt, list_first_jobs(), redis.call('HGETALL', progress_key), was_claimed}
