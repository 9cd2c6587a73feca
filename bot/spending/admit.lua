-- Count a message in a sliding window, unless the window is full. A message that is already counted is admitted again.
-- Returns 1 if the message is admitted, and otherwise 0.
local window_key = KEYS[1]  -- Sorted set of the admitted message ids, by time in seconds.
local message_id, now, window_seconds, max_messages = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])

redis.call('ZREMRANGEBYSCORE', window_key, '-inf', tonumber(now) - tonumber(window_seconds))
if redis.call('ZSCORE', window_key, message_id) then return 1 end
if redis.call('ZCARD', window_key) >= max_messages then return 0 end
redis.call('ZADD', window_key, now, message_id)
redis.call('EXPIRE', window_key, window_seconds)
return 1
