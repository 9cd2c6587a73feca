#!lua flags=allow-oom
-- Replace the values of a hash or a list that are unchanged since they were read.
-- KEYS: key.
-- ARGV: for each value, its field (in a list, its index), old_value and new_value.
local key = KEYS[1]
local is_list = redis.call('TYPE', key).ok == 'list'

for index = 1, #ARGV, 3 do
  local field, old_value, new_value = unpack(ARGV, index, index + 2)
  if redis.call(is_list and 'LINDEX' or 'HGET', key, field) == old_value then
    redis.call(is_list and 'LSET' or 'HSET', key, field, new_value)
  end
end
