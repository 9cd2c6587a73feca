-- Make the jobs up to `last_job_number` the batch in progress.
-- The limit is a job number, not a count, because jobs may have been cancelled since the claim.
-- Returns {batch size, first jobs}, or 'lost'.
local token, last_job_number = ARGV[2], tonumber(ARGV[3])

if not holds_lease(token) then return 'lost' end
local rows = list_first_jobs()
local batch_size = 1
while rows[batch_size + 1] and rows[batch_size + 1][1] <= last_job_number do batch_size = batch_size + 1 end
redis.call('HSET', progress_key, 'taken', batch_size)
extend_expiry(now)
return {batch_size, rows}
