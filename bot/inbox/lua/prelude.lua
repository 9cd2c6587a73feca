-- Prepended to every script that operates on one partition.
-- KEYS: the fields of `PartitionKeys`, in order. ARGV[1]: the partition name.
-- Times are milliseconds on Redis's clock, so that processes need not agree on the time.
local jobs_key, state_key, progress_key, due_key, head_owners_key, wakeup_key, owner_index_key, queue_names_key =
  unpack(KEYS)
local partition = ARGV[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local DAY_MS = 86400000
local RETENTION_DAYS = 7
local MAX_JOBS_PER_CLAIM = 25
local WAKEUP_TTL_SECONDS = 60

local function holds_lease(token)
  return redis.call('HGET', state_key, 'token') == token
end

local function get_head_job()
  local header = redis.call('LINDEX', jobs_key, 0)
  return header and cjson.decode(header)
end

-- Return how many jobs at the head form the batch in progress. The batch persists between attempts.
local function get_batch_size()
  if redis.call('HEXISTS', state_key, 'attempt') == 0 then return 0 end
  return tonumber(redis.call('HGET', progress_key, 'taken') or 1)
end

-- Return the number of the job with `job_id` if it is in the partition and not in the batch, and otherwise nil.
local function find_waiting_job_number(job_id)
  local number = tonumber(redis.call('HGET', state_key, 'number:' .. job_id))
  local batch_size = get_batch_size()
  if number and (batch_size == 0 or number > cjson.decode(redis.call('LINDEX', jobs_key, batch_size - 1)).number) then
    return number
  end
end

-- Return {number, id, owner, payload} for each of the first MAX_JOBS_PER_CLAIM jobs. A cancelled job has no payload.
local function list_first_jobs()
  local rows = {}
  for index, header in ipairs(redis.call('LRANGE', jobs_key, 0, MAX_JOBS_PER_CLAIM - 1)) do
    local job = cjson.decode(header)
    rows[index] = {job.number, job.id, job.owner, redis.call('HGET', state_key, 'payload:' .. job.number)}
  end
  return rows
end

local function build_index_entry(job)
  return job.owner .. '\n' .. partition .. '\n' .. job.number
end

local function remove_job(header)
  local job = cjson.decode(header)
  redis.call('LREM', jobs_key, 1, header)
  redis.call('ZREM', owner_index_key, build_index_entry(job))
  redis.call('HDEL', state_key, 'payload:' .. job.number)
  if tonumber(redis.call('HGET', state_key, 'number:' .. job.id)) == job.number then
    redis.call('HDEL', state_key, 'number:' .. job.id)
  end
end

-- Keep the keys for at least RETENTION_DAYS after `timestamp`.
-- An expiry time only increases, and by whole days, so most calls write nothing.
local function extend_expiry(timestamp)
  local expires_at = (math.ceil(timestamp / DAY_MS) + RETENTION_DAYS) * DAY_MS
  local keys = {jobs_key, state_key, progress_key, due_key, head_owners_key, owner_index_key, queue_names_key}
  for _, key in ipairs(keys) do
    local current = redis.call('PEXPIRETIME', key)
    if current ~= -2 and current < expires_at then redis.call('PEXPIREAT', key, expires_at) end
  end
end

-- Wake one idle process that serves this queue.
local function send_wakeup()
  if redis.call('EXISTS', wakeup_key) == 0 then
    redis.call('RPUSH', wakeup_key, 1)
    redis.call('EXPIRE', wakeup_key, WAKEUP_TTL_SECONDS)
  end
end

-- Make the partition claimable from `due_at`, by default the due time of its head job, or delete it if it is empty.
-- Returns {head job's owner, delay}, or {} for an empty partition.
local function schedule_partition(due_at)
  local job = get_head_job()
  if not job then
    redis.call('DEL', state_key, progress_key)
    redis.call('ZREM', due_key, partition)
    redis.call('HDEL', head_owners_key, partition)
    return {}
  end
  -- Never schedule in the past: a poll may read only the partitions that became due since the previous poll.
  due_at = math.max(now, due_at or job.due)
  redis.call('ZADD', due_key, due_at, partition)
  redis.call('HSET', head_owners_key, partition, job.owner)
  extend_expiry(due_at)
  return {job.owner, due_at - now}
end

