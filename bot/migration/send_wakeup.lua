#!lua flags=allow-oom
-- Push a token onto a queue's wakeup list. A worker that receives it only polls its queues once more.
-- KEYS: wakeup_key.
-- ARGV: token.
local WAKEUP_TTL_SECONDS = 60

redis.call('RPUSH', KEYS[1], ARGV[1])
redis.call('EXPIRE', KEYS[1], WAKEUP_TTL_SECONDS)
