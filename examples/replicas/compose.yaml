# Three replicas of one stdio server behind a load balancer with no stickiness.
#
#   export BRIDGE_TOKEN=$(openssl rand -hex 32)
#   docker compose -f examples/replicas/compose.yaml up --build
#
# Clients call http://localhost:8080/mcp with that bearer token.
services:
  valkey:
    image: valkey/valkey:9
    command: [valkey-server, --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, noeviction]
    volumes: [valkey:/data]

  bridge:
    build: ../..
    command: [stdio2http, --store, "redis://valkey:6379", --store-size, 256MiB, --, bridge, testserver]
    environment:
      BRIDGE_TOKEN: ${BRIDGE_TOKEN:?set BRIDGE_TOKEN}
      BRIDGE_PUBLIC_URL: http://localhost:8080
    deploy:
      replicas: 3
    depends_on: [valkey]
    restart: unless-stopped
    stop_grace_period: 20s

  balancer:
    image: nginx:stable
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on: [bridge]

volumes:
  valkey:
