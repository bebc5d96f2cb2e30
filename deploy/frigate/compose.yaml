# Frigate, with clserve as its detector: docker compose -f deploy/frigate/compose.yaml up
# First put a model in models/ beside this file, and your cameras in config/config.yml.
# CLSERVE_ON is cpu, nvidia, intel, amd or mali.
name: frigate

services:
  clserve:
    extends: {file: ../compose.yaml, service: "${CLSERVE_ON:-cpu}"}
    profiles: !reset []
    # The protocol has no keys, so its port stays on Compose's own network.
    environment: {CLSERVE_ZMQ: "tcp://*:5555"}
    volumes: ["./models:/models:ro"]

  frigate:
    image: ghcr.io/blakeblackshear/frigate:stable
    # Frigate never asks again if its first greeting goes unanswered.
    depends_on:
      clserve: {condition: service_healthy}
    restart: unless-stopped
    stop_grace_period: 30s
    shm_size: 512mb
    ports: ["8971:8971"]
    volumes:
      - ./config:/config
      - ./models:/models:ro
      - recordings:/media/frigate
      - /etc/localtime:/etc/localtime:ro
    tmpfs: ["/tmp/cache:size=1g"]

volumes:
  kernels:
  uploads:
  recordings:
