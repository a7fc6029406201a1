# Two servers, Redis, PostgreSQL and Caddy. From this directory:
#
#   printf 'API_KEY=%s\nPOSTGRES_PASSWORD=%s\n' $(openssl rand -hex 24) $(openssl rand -hex 24) >.env
#   echo SITE=presence.example.com >>.env
#   docker compose up --detach --build
#
# Other settings go in .env too, as PRESENCE_TIMEZONE=Asia/Shanghai. Set that one first.
# Viewers use SITE. The API and the dashboard are at http://127.0.0.1:9760, on this machine alone.
name: presence

x-descriptors: &descriptors
  nofile: { soft: 1048576, hard: 1048576 }

x-server: &server
  build: ../..
  restart: unless-stopped
  env_file: .env
  environment:
    PRESENCE_REDIS: redis://redis:6379
    PRESENCE_DATABASE: postgresql://presence:${POSTGRES_PASSWORD:?set it in .env}@postgres/presence
    PRESENCE_API_KEY: ${API_KEY:?set it in .env}
    PRESENCE_ADMIN_PORT: "9765"
  ulimits: *descriptors
  read_only: true
  volumes: [/tmp]  # on disk, since a large report is put together there
  cap_drop: [ALL]
  stop_grace_period: 30s
  depends_on:
    redis: { condition: service_healthy }
    postgres: { condition: service_healthy }

services:
  server-1: *server
  server-2: *server

  redis:
    image: redis:8
    restart: unless-stopped
    # When Redis is nearly full, newcomers are refused and counts stay right. Evicted keys would
    # make them wrong. For more, put REDIS_MAXMEMORY=4gb in .env, and leave the machine as much
    # again: Redis forks to rewrite its file.
    command: >-
      redis-server --appendonly yes
      --maxmemory ${REDIS_MAXMEMORY:-1gb} --maxmemory-policy noeviction
    volumes: [redis:/data]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: presence
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, because the first start runs a temporary server on the Unix socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, presence]
      interval: 2s
      start_period: 60s

  proxy:
    image: caddy:2
    restart: unless-stopped
    environment:
      SITE: ${SITE:-localhost}
      SERVERS: server-1:8765 server-2:8765
      ADMIN_SERVERS: server-1:9765 server-2:9765
      # Inside the container. `ports` says who can reach it.
      ADMIN_HOST: 0.0.0.0
    ports: ["80:80", "443:443", "127.0.0.1:9760:9760"]
    ulimits: *descriptors
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - caddy:/data
    depends_on: [server-1, server-2]

volumes:
  redis:
  postgres:
  caddy:
