-- Reserve an amount in every account, or in none. Amounts are nanodollars, and times are seconds.
-- ARGV from FIRST_ACCOUNT_ARG: each account, followed by its cap.
-- Returns {} if the amount is reserved. Otherwise returns {zero-based index of an account that would exceed its cap,
-- 1 if calls in progress may release enough of it and otherwise 0}.
local FIRST_ACCOUNT_ARG = 6
local totals_key = KEYS[1]
local reservation_id, amount_arg, now, deadline_arg, ttl_seconds = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5]
-- Writes use the original strings, because converting a Lua number to a string can lose digits.
local amount, deadline = tonumber(amount_arg), tonumber(deadline_arg)

local reservation_field = 'hold:' .. reservation_id
if redis.call('HEXISTS', totals_key, reservation_field) == 1 then return {} end

local blocked_account_index = nil
local latest_deadlines = {}
for index = FIRST_ACCOUNT_ARG, #ARGV, 2 do
  local account, cap = ARGV[index], tonumber(ARGV[index + 1])
  local totals = redis.call('HMGET', totals_key, 'spent:' .. account, 'owed:' .. account, 'until:' .. account)
  local spent = tonumber(totals[1]) or 0
  local spent_and_reserved = tonumber(totals[2]) or 0
  latest_deadlines[index] = tonumber(totals[3]) or 0
  if spent_and_reserved + amount > cap then
    local account_index = (index - FIRST_ACCOUNT_ARG) / 2
    -- A reservation that is open after every deadline belongs to a process that died, and may have been spent.
    if spent + amount > cap or latest_deadlines[index] < now then return {account_index, 0} end
    blocked_account_index = account_index
  end
end
if blocked_account_index then return {blocked_account_index, 1} end

redis.call('HSET', totals_key, reservation_field, 1)
for index = FIRST_ACCOUNT_ARG, #ARGV, 2 do
  local account = ARGV[index]
  redis.call('HINCRBY', totals_key, 'owed:' .. account, amount_arg)
  if latest_deadlines[index] < deadline then redis.call('HSET', totals_key, 'until:' .. account, deadline_arg) end
end
redis.call('EXPIRE', totals_key, ttl_seconds)
return {}
