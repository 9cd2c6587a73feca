-- Append a job. KEYS[9] marks `job_id` as seen, unless `deduplication_ttl` is 0.
-- Returns 'duplicate', 'full', the result of `schedule_partition` if the partition was empty, or {}.
local deduplication_key = KEYS[9]
local queue, job_id, payload, owner = ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local delay, deduplication_ttl, max_job_count = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local needs_wakeup = ARGV[9] == '1'

if deduplication_ttl > 0 and redis.call('EXISTS', deduplication_key) == 1 then return 'duplicate' end
if find_waiting_job_number(job_id) then return 'duplicate' end
if redis.call('LLEN', jobs_key) >= max_job_count then return 'full' end

-- At maxmemory, Redis rejects this first write, so nothing changes.
local number = redis.call('HINCRBY', state_key, 'last', 1)
local job = {number = number, id = job_id, owner = owner, queued = now, due = now + delay}
redis.call('HSET', state_key, 'payload:' .. number, payload, 'number:' .. job_id, number)
redis.call('ZADD', owner_index_key, 0, build_index_entry(job))
if deduplication_ttl > 0 then redis.call('SET', deduplication_key, 1, 'PX', deduplication_ttl) end
redis.call('SADD', queue_names_key, queue)

if redis.call('RPUSH', jobs_key, cjson.encode(job)) > 1 then
  extend_expiry(job.due)
  return {}
end
if needs_wakeup then send_wakeup() end
return schedule_partition()
