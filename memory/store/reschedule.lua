-- Set an owner's next due time, or remove them from the owner index.
-- KEYS: due_key, by_workspace_key, by_user_key.
-- ARGV: owner, user_member (platform:user:workspace), expected_score (their score when the nightly job began),
--       due_at (Unix time, or '' to remove them).
local due_key, by_workspace_key, by_user_key = unpack(KEYS)
local owner, user_member, expected_score, due_at = unpack(ARGV)

-- The job may have missed a commit made while it ran. Such a commit changes the score, and the owner stays due.
if tonumber(redis.call('ZSCORE', due_key, owner)) ~= tonumber(expected_score) then return end
if due_at ~= '' then
  redis.call('ZADD', due_key, due_at, owner)
else
  redis.call('ZREM', due_key, owner)
  redis.call('ZREM', by_workspace_key, owner)
  redis.call('ZREM', by_user_key, user_member)
end
