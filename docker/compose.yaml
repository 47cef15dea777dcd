# A head, a worker and the smoke run:  docker compose -f docker/compose.yaml run --rm job
name: cas-dist

x-node: &node
  image: cas-dist:cpu
  build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
  init: true # reaps the processes that actors leave
  shm_size: 4gb # Ray's object store lives there, and Docker's default is 64 MB
  volumes: ["shared:/shared"]
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN_PATH: /shared/ray-token
    RAY_API_SERVER_ADDRESS: http://head:8265

services:
  head:
    <<: *node
    command:
      - launch/node.sh
      - --head
      - --port=6379
      - --dashboard-host=0.0.0.0
      - --dashboard-port=8265
      - --object-store-memory=1000000000
    ports: ["127.0.0.1:8265:8265"] # whoever can submit a job can run any code
    healthcheck:
      test: [CMD, ray, job, list]
      interval: 5s
      retries: 30
  worker:
    <<: *node
    command: [launch/node.sh, "--address=head:6379", --object-store-memory=1000000000]
    depends_on:
      head: { condition: service_healthy }
  job:
    <<: *node
    entrypoint: [launch/submit.sh]
    command: [train, experiment=smoke]
    depends_on: [worker]

volumes:
  shared:
