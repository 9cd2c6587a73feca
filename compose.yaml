# `docker compose up --detach` runs the bot, the nightly work and a persistent Redis, with the settings in .env.
name: tactful

x-tactful: &tactful
  build: .
  env_file: .env
  environment:
    REDIS_URL: redis://redis:6379
    PORT: "8080"
  depends_on:
    redis:
      condition: service_healthy
  restart: unless-stopped
  # tactful takes up to 25 seconds to finish its replies.
  stop_grace_period: 30s

services:
  web:
    <<: *tactful
    command: [serve]
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 30s
      start_period: 30s

  clock:
    <<: *tactful
    command: [schedule]

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, "", --maxmemory-policy, noeviction]
    volumes:
      - memory:/data
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep PONG"]
      interval: 5s

volumes:
  memory:
