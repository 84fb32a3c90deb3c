# docs/how-to/deploy.md explains this file. It needs SECRET_KEY and POSTGRES_PASSWORD in .env, beside it.
name: bide

x-bide: &bide
  image: ${BIDE_IMAGE:-bide:local}
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  env_file:
    - path: .env
      required: false
  environment:
    SECRET_KEY: ${SECRET_KEY:?put one in .env, from `openssl rand -hex 32`}
    DATABASE_URL: ${DATABASE_URL:-postgres://bide:${POSTGRES_PASSWORD}@postgres:5432/bide}
    REDIS_URL: ${REDIS_URL:-redis://redis:6379/0}
    EMAIL_URL: ${EMAIL_URL:-smtp://mailpit:1025}
    BIDE_URL: ${BIDE_URL:-http://127.0.0.1:8000}
    BIDE_LOG_FORMAT: ${BIDE_LOG_FORMAT:-json}
    BIDE_FLOWS: ${BIDE_FLOWS:-config.demo}
  volumes:
    - data:/var/lib/bide
    - ./flows:/app:ro
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

# No container name and no port, so that `--scale` works.
x-worker: &worker
  <<: *bide
  stop_grace_period: 2m  # for the steps in hand
  healthcheck:
    test: [CMD, bide, check-worker]
    interval: 15s
    timeout: 10s
    start_period: 1m

services:
  postgres:
    image: pgvector/pgvector:pg17
    command: [postgres, -c, max_connections=300]
    restart: unless-stopped
    shm_size: 1gb
    environment:
      POSTGRES_USER: bide
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put one in .env, from `openssl rand -hex 32`}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: the server that sets up a new volume listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, bide]
      interval: 5s
      start_period: 1m

  redis:
    image: redis:7-alpine
    command: [redis-server, --save, ""]  # it holds only hints
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  mailpit:
    image: axllent/mailpit:v1.30.6
    restart: unless-stopped
    ports: ["127.0.0.1:8025:8025"]
    healthcheck:
      test: [CMD, /mailpit, readyz]
      interval: 15s

  migrate:
    <<: *bide
    command: [bide, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *bide
    # No access log: resume links carry their secret in the path.
    command: [uvicorn, "config.asgi:application", --no-access-log, --timeout-graceful-shutdown, "5"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import os, urllib.request as web; web.urlopen(f"http://127.0.0.1:{os.environ['UVICORN_PORT']}/readyz")
      interval: 15s
      timeout: 15s
      start_period: 1m

  timers:
    <<: *worker
    command: [celery, -A, config, worker, -Q, timers, -c, "4", -n, timers@%h]

  runs:
    <<: *worker
    command: [celery, -A, config, worker, -Q, runs, -c, "8", -n, runs@%h]

  io:
    <<: *worker
    command: [celery, -A, config, worker, -Q, io, -c, "8", -n, io@%h]

  beat:
    <<: *bide
    container_name: bide-beat  # a fixed name makes Compose refuse a second one
    command: [celery, -A, config, beat]
    healthcheck:
      # Beat starts only the nightly prune, so this asks no more than whether it can reach its database.
      test: [CMD, bide, migrate, --check]
      interval: 5m
      timeout: 1m
      start_period: 1m

volumes:
  postgres:
  data:
