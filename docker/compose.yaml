# PostgreSQL, Prefect, MLflow and the runner, and with `--profile dask` a scheduler and workers. See docs/docker.md.
name: nightmill

x-nightmill: &nightmill
  build: {context: .., dockerfile: docker/Dockerfile}
  init: true
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

x-no-telemetry: &no-telemetry
  DO_NOT_TRACK: "1"
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"
  PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
  MLFLOW_DISABLE_TELEMETRY: "true"
  MLFLOW_MODEL_CATALOG_URI: ""

x-password: &password ${POSTGRES_PASSWORD:?put a password for the database in docker/.env}
x-login: &login ${NIGHTMILL_LOGIN:?put user:password for Prefect and MLflow in docker/.env}

x-checked: &checked {interval: 15s, timeout: 10s, retries: 4, start_period: 3m}
x-fetch: &fetch "import http.client as h, sys; c = h.HTTPConnection(sys.argv[1]); c.request('GET', sys.argv[2]); sys.exit(c.getresponse().status != 200)"

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: nightmill
      POSTGRES_PASSWORD: *password
      POSTGRES_DB: prefect
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      <<: *checked
      # Over TCP, since the server that runs the first start's SQL listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, nightmill, --dbname, prefect]

  prefect:
    <<: *nightmill
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      <<: *no-telemetry
      # The password is no part of the URL, so it may hold any character.
      PGPASSWORD: *password
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://nightmill@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: *login
      PREFECT_HOME: /data/prefect
      PREFECT_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /data/prefect/ui
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      # By default any web page that the user visits could call the API, which can start code.
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:${PREFECT_PORT:-4200}
      # With leases in memory, a restart would end healthy runs that have a concurrency limit.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: events,flow_runs
    ports: ["127.0.0.1:${PREFECT_PORT:-4200}:4200"]
    volumes: ["prefect:/data"]
    networks: [default, database, cluster]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, *fetch, "127.0.0.1:4200", /api/health]

  mlflow:
    <<: *nightmill
    # One worker and no job runner take a sixth of the default's memory.
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1 --app-name nightmill
      --allowed-hosts mlflow:5000,127.0.0.1:*,localhost:*
      --backend-store-uri postgresql+psycopg://nightmill@postgres:5432/mlflow
      --serve-artifacts --artifacts-destination /data/artifacts
    environment:
      <<: *no-telemetry
      PGPASSWORD: *password
      # The app `nightmill` asks for this login.
      PREFECT_API_AUTH_STRING: *login
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:${MLFLOW_PORT:-5050}:5000"]
    volumes: ["mlflow:/data"]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, *fetch, "127.0.0.1:5000", /health]

  runner:
    <<: *nightmill
    command: [nightmill, up]
    env_file:
      - {path: runner.env, required: false}
    environment:
      <<: *no-telemetry
      NIGHTMILL_CONFIG: /project/nightmill.yaml
      NIGHTMILL_LOGIN: *login
      NIGHTMILL_PREFECT_UI: http://127.0.0.1:${PREFECT_PORT:-4200}/v2
      NIGHTMILL_MLFLOW_UI: http://127.0.0.1:${MLFLOW_PORT:-5050}
      NIGHTMILL_DASK: ${NIGHTMILL_DASK:-}
    volumes:
      - runner:/data
      - type: bind
        source: ${NIGHTMILL_PROJECT:?put the folder that holds nightmill.yaml in docker/.env}
        target: /project
        read_only: true
    networks: [default, cluster]
    stop_grace_period: 90s
    depends_on:
      prefect: {condition: service_healthy}
      mlflow: {condition: service_healthy}
    healthcheck:
      <<: *checked
      # `up` touches this file for as long as it serves the schedules.
      test: [CMD, python, -c, "import os, sys, time; sys.exit(time.time() - os.path.getmtime(sys.argv[1]) > 120)", /data/workspace/locks/heartbeat]

  dask:
    <<: *nightmill
    profiles: [dask]
    command: [dask, scheduler, --interface, eth0, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    environment: *no-telemetry
    networks: [cluster]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, *fetch, "127.0.0.1:8787", /health]

  worker:
    <<: *nightmill
    profiles: [dask]
    command: >-
      dask worker tcp://dask:8786 --interface eth0 --nthreads 1 --memory-limit ${NIGHTMILL_WORKER_MEMORY:-4GiB}
      --no-dashboard --dashboard-address 127.0.0.1:8788
    environment: *no-telemetry
    deploy:
      replicas: ${NIGHTMILL_WORKERS:-2}
    networks: [cluster]
    depends_on:
      dask: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, *fetch, "127.0.0.1:8788", /health]

configs:
  databases:
    content: CREATE DATABASE mlflow;

networks:
  database: {internal: true}
  # A scheduler runs any code that it is sent.
  cluster: {internal: true}

volumes:
  postgres:
  prefect:
  mlflow:
  runner:
