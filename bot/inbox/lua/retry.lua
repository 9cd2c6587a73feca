-- Release the lease, keep the batch and its progress, and make the partition due after `delay`.
-- Returns the result of `schedule_partition`, or 'lost'.
local token, needs_wakeup = ARGV[2], ARGV[3] == '1'
local delay, counts_as_attempt = tonumber(ARGV[4]), ARGV[5] == '1'

if not holds_lease(token) then return 'lost' end
redis.call('HDEL', state_key, 'token', 'cancelled')
if not counts_as_attempt then redis.call('HINCRBY', state_key, 'attempt', -1) end
if needs_wakeup then send_wakeup() end
return schedule_partition(now + delay)
