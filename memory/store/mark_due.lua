#!lua flags=allow-oom
-- Add an owner to the owner index, as due for the nightly job. An erasure does this too, also at maxmemory.
-- KEYS: due_key, by_workspace_key, by_user_key.
-- ARGV: owner, user_member (platform:user:workspace), due_at (Unix time), min_ttl_seconds.
local due_key, by_workspace_key, by_user_key = unpack(KEYS)
local owner, user_member, due_at, min_ttl_seconds = unpack(ARGV)

redis.call('ZADD', due_key, due_at, owner)
redis.call('ZADD', by_workspace_key, 0, owner)
redis.call('ZADD', by_user_key, 0, user_member)
for _, key in ipairs(KEYS) do
  if redis.call('TTL', key) < tonumber(min_ttl_seconds) then redis.call('EXPIRE', key, min_ttl_seconds) end
end
