"""State that is kept in Redis for the adapters: thread subscriptions, heartbeats and Slack installations."""
