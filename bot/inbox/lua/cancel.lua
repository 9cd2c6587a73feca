-- Cancel the jobs that match `job_id` and `owner`, where '' matches any value.
-- Every path deletes before it adds: at maxmemory, Redis lets a script continue only once it has written.
-- Returns {cancelled count, token of the claim whose batch contained a cancelled job, or ''}.
local job_id, owner = ARGV[2], ARGV[3]

local batch_size = get_batch_size()
local cancelled_count = 0
local is_batch_affected, is_head_removed = false, false
for index, header in ipairs(redis.call('LRANGE', jobs_key, 0, -1)) do
  local job = cjson.decode(header)
  if (job_id == '' or job_id == job.id) and (owner == '' or owner == job.owner) then
    cancelled_count = cancelled_count + redis.call('HDEL', state_key, 'payload:' .. job.number)
    if index <= batch_size then
      is_batch_affected = true  -- The job stays, without its payload, so that a worker cleans up its partial output.
    else
      remove_job(header)
      is_head_removed = is_head_removed or index == 1
    end
  end
end

local token = is_batch_affected and redis.call('HGET', state_key, 'token')
if is_batch_affected then redis.call('HDEL', progress_key, 'draft') end
if token then
  redis.call('HSET', state_key, 'cancelled', token)
elseif is_batch_affected or is_head_removed then
  if #schedule_partition() > 0 then send_wakeup() end
end
return {cancelled_count, token or ''}
