-- Compare-and-swap of a workspace's settings. Returns 1, or 0 if they have changed since they were read.
-- KEYS: the settings.
-- ARGV: expected_json ("" if there were no settings), new_json.
local settings_key = KEYS[1]
local expected_json, new_json = ARGV[1], ARGV[2]

if (redis.call('GET', settings_key) or '') ~= expected_json then return 0 end
redis.call('SET', settings_key, new_json)
return 1
