-- Remove the batch and its progress, and release the lease.
-- Returns the result of `schedule_partition`, or 'lost'.
local token, needs_wakeup = ARGV[2], ARGV[3] == '1'

if not holds_lease(token) then return 'lost' end
for _, header in ipairs(redis.call('LRANGE', jobs_key, 0, get_batch_size() - 1)) do remove_job(header) end
redis.call('DEL', progress_key)
redis.call('HDEL', state_key, 'token', 'attempt', 'cancelled')
local schedule = schedule_partition()
if needs_wakeup and #schedule > 0 then send_wakeup() end
return schedule
