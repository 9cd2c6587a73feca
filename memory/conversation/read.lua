-- Return a conversation's fields as a flat list, and its messages.
-- KEYS: fields_key, messages_key.
-- ARGV: include_archived ('1' to include the archived messages, else '0').
local fields_key, messages_key = unpack(KEYS)
local include_archived = ARGV[1] == '1'

local start_index = include_archived and 0 or redis.call('HGET', fields_key, 'start') or 0
return {redis.call('HGETALL', fields_key), redis.call('LRANGE', messages_key, start_index, -1)}
