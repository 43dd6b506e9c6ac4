# A whole fleet on one machine. From this folder:
#
#   for name in PASSWORD ENCRYPTION_KEY SIGNING_KEY API_TOKEN; do echo "STACKHAND_$name=$(openssl rand -hex 32)"; done >.env
#   docker compose up --build
name: stackhand

x-stackhand: &stackhand
  build: {context: ../.., dockerfile: deploy/Dockerfile, target: runtimes}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  volumes: ["./config:/etc/stackhand:ro"]
  depends_on:
    postgres: {condition: service_healthy}
    rabbitmq: {condition: service_healthy}

x-connections: &connections
  STACKHAND__STORE__URL: postgres://stackhand:${STACKHAND_PASSWORD:?see the head of compose.yaml}@postgres/stackhand
  STACKHAND__STORE__ENCRYPTION_KEYS: ${STACKHAND_ENCRYPTION_KEY:?see the head of compose.yaml}
  STACKHAND__AMQP__URL: amqp://stackhand:${STACKHAND_PASSWORD}@rabbitmq:5672/%2f

services:
  dispatcher:
    <<: *stackhand
    command: [dispatcher, -c, /etc/stackhand/dispatcher.toml]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *connections
      STACKHAND__DISPATCHER__SIGNING_KEYS: ${STACKHAND_SIGNING_KEY:?see the head of compose.yaml}
      STACKHAND__DISPATCHER__API_TOKENS: ${STACKHAND_API_TOKEN:?see the head of compose.yaml}

  worker:
    <<: *stackhand
    command: [worker, -c, /etc/stackhand/worker.toml]
    environment: *connections
    deploy: {replicas: 2}
    # worker.drain, and time to hand work back.
    stop_grace_period: 35s

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: stackhand
      POSTGRES_PASSWORD: ${STACKHAND_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stackhand]
      interval: 5s
      retries: 24

  rabbitmq:
    image: rabbitmq:4.2
    restart: unless-stopped
    # RabbitMQ files its data under the host's name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: stackhand
      RABBITMQ_DEFAULT_PASS: ${STACKHAND_PASSWORD}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
      interval: 5s
      retries: 24

volumes:
  postgres:
  rabbitmq:
