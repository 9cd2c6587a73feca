"""Redis clients, and the private Redis server that runs when REDIS_URL is not set."""
