#!lua flags=allow-oom
-- Add owners to the reader sets of team entries, and make the sets expire with the entries.
-- KEYS: facts_key, and then the key of each reader set.
-- ARGV: the owners.
local expires_at = redis.call('PEXPIRETIME', KEYS[1])
if expires_at == -2 then return end

for index = 2, #KEYS do
  redis.call('SADD', KEYS[index], unpack(ARGV))
  if expires_at > 0 then redis.call('PEXPIREAT', KEYS[index], expires_at) end
end
