-- Save progress fields, passed as name and value pairs from ARGV[3].
-- A cancelled claim cannot write `draft`, which would restore the text that the cancellation deleted.
-- Returns 1 if the claim is cancelled, 0 if it is not, or 'lost'.
local token = ARGV[2]

if not holds_lease(token) then return 'lost' end
local is_cancelled = redis.call('HGET', state_key, 'cancelled') == token
for index = 3, #ARGV, 2 do
  local name, value = ARGV[index], ARGV[index + 1]
  if not (is_cancelled and name == 'draft') then redis.call('HSET', progress_key, name, value) end
end
extend_expiry(now)
return is_cancelled and 1 or 0
