-- Replace a reservation with the actual cost of its call, at most once. Amounts are nanodollars.
-- ARGV from FIRST_ACCOUNT_ARG: each account.
-- Returns each account's new spent total, or {} if the reservation is not open.
local FIRST_ACCOUNT_ARG = 9
local totals_key, workspaces_key, entries_key = KEYS[1], KEYS[2], KEYS[3]
local reservation_id, cost, cost_minus_reserved, cache_savings, call_count = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local workspace_id, entry_prefix, history_ttl_seconds = ARGV[6], ARGV[7], ARGV[8]

if redis.call('HDEL', totals_key, 'hold:' .. reservation_id) == 0 then return {} end

local spent_totals = {}
for index = FIRST_ACCOUNT_ARG, #ARGV do
  local account = ARGV[index]
  redis.call('HINCRBY', totals_key, 'owed:' .. account, cost_minus_reserved)
  spent_totals[#spent_totals + 1] = redis.call('HINCRBY', totals_key, 'spent:' .. account, cost)
end
if call_count ~= '0' then
  redis.call('SADD', workspaces_key, workspace_id)
  redis.call('HINCRBY', entries_key, entry_prefix .. ':cost', cost)
  redis.call('HINCRBY', entries_key, entry_prefix .. ':saved', cache_savings)
  redis.call('HINCRBY', entries_key, entry_prefix .. ':calls', call_count)
  redis.call('EXPIRE', workspaces_key, history_ttl_seconds, 'NX')
  redis.call('EXPIRE', entries_key, history_ttl_seconds, 'NX')
end
return spent_totals
