# docs/deployment.md has the three commands that start this.
name: graphkiln

x-graphkiln: &graphkiln
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Other GRAPHKILN_* and AWS_* variables go in .env too.
  env_file: [{path: .env, required: false}]
  environment:
    GRAPHKILN_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    GRAPHKILN_DATABASE_URL: postgresql://graphkiln:${POSTGRES_PASSWORD:?set it in .env}@postgres/graphkiln
    GRAPHKILN_STORAGE_URL: ${GRAPHKILN_STORAGE_URL:-/files}
  volumes: [files:/files]
  networks: [default, backend]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 60s

services:
  api:
    <<: *graphkiln
    command: serve --host 0.0.0.0 --workers 0
    ports: ["${GRAPHKILN_PUBLISH:-127.0.0.1:8000}:8000"]
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8000/readyz?only=intake")

  worker:
    <<: *graphkiln
    command: worker
    deploy:
      replicas: ${GRAPHKILN_REPLICAS:-2}
    healthcheck:
      <<: *health
      test: [CMD-SHELL, 'find "$$GRAPHKILN_DATA_DIR/worker-alive" -mmin -1 | grep -q .']

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    # It holds nothing that the database lacks, so it saves nothing.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    networks: [backend]
    healthcheck:
      <<: *health
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: graphkiln
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [records:/var/lib/postgresql/data]
    networks: [backend]
    healthcheck:
      <<: *health
      # Over TCP, which the image opens only once it has set the database up.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, graphkiln]

networks:
  backend:
    internal: true

volumes:
  files:
  records:
