# BARROW_ADMIN_TOKEN=$(openssl rand -hex 32) docker compose -f deploy/compose.yaml up --build
name: barrow

x-environment: &environment
  BARROW_PIPELINES: ${BARROW_PIPELINES:-commission}
  BARROW_REDIS_URL: redis://redis:6379/0
  BARROW_DATABASE_URL: postgresql://barrow:${POSTGRES_PASSWORD:-barrow}@postgres:5432/barrow

x-barrow: &barrow
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-long-running: &long-running
  <<: *barrow
  restart: unless-stopped
  stop_grace_period: 35s # the grace time is 25 s, and a process is gone 4.5 s after that
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  migrate:
    <<: *barrow
    command: [barrow, migrate, --app-tables]
    environment: *environment
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *long-running
    command: [barrow, run]
    environment:
      <<: *environment
      BARROW_WORKER_BIND: 0.0.0.0:8081
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8081/livez')"]
      interval: 10s
      timeout: 5s

  admin:
    <<: *long-running
    command: [barrow-admin]
    environment:
      <<: *environment
      BARROW_ADMIN_BIND: 0.0.0.0:8080
      BARROW_ADMIN_TOKEN: ${BARROW_ADMIN_TOKEN:?set it to a long secret}
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 10s
      timeout: 5s

  # Neither store is published: only these services can reach them.
  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      retries: 30

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: barrow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-barrow}
    restart: unless-stopped
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, as the image's first server listens only on a socket, and then stops.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, barrow]
      interval: 2s
      retries: 30

volumes:
  redis:
  postgres:
