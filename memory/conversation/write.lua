-- Update a conversation if its counters have the expected values. Returns 1 if it was updated, else 0.
-- KEYS: fields_key, messages_key.
-- ARGV[1]: options, a JSON object:
--   expected_counters: the values that fields must have, by name
--   fields: the values to set, by name
--   drop_count: how many of the oldest messages to remove, or -1 for all
--   ttl_seconds: the conversation's TTL
--   renews_ttl: whether to restart the TTL
-- ARGV[2..]: the JSON messages to append.
local fields_key, messages_key = unpack(KEYS)
local options = cjson.decode(ARGV[1])

for name, expected in pairs(options.expected_counters) do
  if (redis.call('HGET', fields_key, name) or '0') ~= expected then return 0 end
end
-- This is a retry of an append whose reply was lost.
if options.drop_count == 0 and #ARGV > 1 and redis.call('LINDEX', messages_key, -1) == ARGV[#ARGV] then return 1 end

local remaining_seconds = redis.call('TTL', fields_key)
if options.drop_count < 0 then
  redis.call('UNLINK', messages_key)
else
  redis.call('LTRIM', messages_key, options.drop_count, -1)
end
for index = 2, #ARGV do redis.call('RPUSH', messages_key, ARGV[index]) end
for name, value in pairs(options.fields) do redis.call('HSET', fields_key, name, value) end
redis.call('HINCRBY', fields_key, 'revision', 1)

local ttl_seconds = (options.renews_ttl or remaining_seconds <= 0) and options.ttl_seconds or remaining_seconds
redis.call('EXPIRE', fields_key, ttl_seconds)
redis.call('EXPIRE', messages_key, ttl_seconds)
return 1
