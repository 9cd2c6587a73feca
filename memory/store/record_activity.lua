-- Record that an owner sent a message in a conversation. Returns their state and profile hashes as flat lists.
-- KEYS: state_key, profile_key, recent_conversations_key.
-- ARGV: conversation_id, now (Unix time), now_json, timezone_json (the platform's; "" if unknown),
--       idle_timeout_seconds, profile_ttl_seconds, max_ttl_seconds.
local state_key, profile_key, recent_conversations_key = unpack(KEYS)
local conversation_id, now, now_json, timezone_json = unpack(ARGV, 1, 4)
local idle_timeout_seconds, profile_ttl_seconds, max_ttl_seconds = unpack(ARGV, 5, 7)

redis.call('ZREMRANGEBYSCORE', recent_conversations_key, '-inf', tonumber(now) - tonumber(idle_timeout_seconds))
if redis.call('ZADD', recent_conversations_key, now, conversation_id) == 1 then
  redis.call('HINCRBY', profile_key, 'conversations', 1)
end
redis.call('HSETNX', profile_key, 'first_seen', now_json)
redis.call('HSET', profile_key, 'last_seen', now_json)
if timezone_json ~= '""' then redis.call('HSET', profile_key, 'platform_timezone', timezone_json) end
redis.call('HSET', state_key, 'renewed_at', now)

redis.call('EXPIRE', profile_key, profile_ttl_seconds)
redis.call('EXPIRE', state_key, max_ttl_seconds)
redis.call('EXPIRE', recent_conversations_key, max_ttl_seconds)
return {redis.call('HGETALL', state_key), redis.call('HGETALL', profile_key)}
