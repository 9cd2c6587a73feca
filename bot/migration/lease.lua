#!lua flags=allow-oom
-- Hold or release the migration lease, or complete the migration.
-- Returns 1, or 0 if another token holds the lease or no migration is pending.
-- KEYS: version_key, lease_key.
-- ARGV: action (hold, release or complete), token, ttl_ms, migrating_version, current_version.
local version_key, lease_key = unpack(KEYS)
local action, token, ttl_ms, migrating_version, current_version = unpack(ARGV)
local version = redis.call('GET', version_key)

if version ~= '1' and version ~= migrating_version then return 0 end
if (redis.call('GET', lease_key) or token) ~= token then return 0 end

redis.call('SET', version_key, action == 'complete' and current_version or migrating_version)
if action == 'hold' then
  redis.call('SET', lease_key, token, 'PX', ttl_ms)
else
  redis.call('DEL', lease_key)
end
return 1
