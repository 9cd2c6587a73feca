-- Replace the payload of a waiting job.
-- Returns 1, or 0 if the job is in progress or does not exist.
local job_id, payload = ARGV[2], ARGV[3]

local number = find_waiting_job_number(job_id)
if not number then return 0 end
redis.call('HSET', state_key, 'payload:' .. number, payload)
return 1
