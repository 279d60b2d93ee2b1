# The API shares the host's network so that it listens on the host's loopback alone.
# Redis is reached through a socket file, and has no network at all.
x-graphkiln: &graphkiln
  build: .
  init: true
  restart: unless-stopped
  environment:
    GRAPHKILN_BROKER_URL: redis+socket:///broker/redis.sock
  volumes: [data:/data, broker:/broker]
  depends_on: [redis]

services:
  api:
    <<: *graphkiln
    command: serve --workers 0
    network_mode: host
  worker:
    <<: *graphkiln
    command: worker
    network_mode: none
  redis:
    image: redis:7-alpine
    command: redis-server --port 0 --unixsocket /data/redis.sock --unixsocketperm 666 --save ""
    network_mode: none
    restart: unless-stopped
    volumes: [broker:/data]

volumes:
  data:
  broker:
