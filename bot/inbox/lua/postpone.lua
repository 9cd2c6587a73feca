-- Make a partition with no batch in progress due after `delay`, but within `max_delay` of when its head was queued.
-- Returns 1 if the due time moved later, and otherwise 0.
local delay, max_delay = tonumber(ARGV[2]), tonumber(ARGV[3])

local job = get_head_job()
if not job or get_batch_size() > 0 then return 0 end
local due_at = math.min(now + delay, job.queued + max_delay)
if due_at <= math.max(now, tonumber(redis.call('ZSCORE', due_key, partition) or 0)) then return 0 end
schedule_partition(due_at)
return 1
