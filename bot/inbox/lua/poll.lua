-- List the partitions whose due time is between `since` and now. Runs without the prelude.
-- KEYS: `due` and `head_owners` of each queue.
-- Returns {now, delay until the next partition is due or -1, {partition, head job's owner, ...}}.
local since = ARGV[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local next_delay, due_partitions = -1, {}
for index = 1, #KEYS, 2 do
  local due_key, head_owners_key = KEYS[index], KEYS[index + 1]
  for _, partition in ipairs(redis.call('ZRANGE', due_key, since, now, 'BYSCORE')) do
    due_partitions[#due_partitions + 1] = partition
    due_partitions[#due_partitions + 1] = redis.call('HGET', head_owners_key, partition) or ''
  end
  local next_due_at = redis.call('ZRANGE', due_key, now + 1, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  if next_due_at and (next_delay < 0 or next_due_at - now < next_delay) then next_delay = next_due_at - now end
end
return {now, next_delay, due_partitions}
