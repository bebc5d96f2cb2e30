# Replaces Immich's machine-learning service, and keeps its model cache. In the folder of Immich's own Compose file:
#   CLSERVE_SOURCE=/path/to/clserve docker compose -f docker-compose.yml -f /path/to/clserve/deploy/immich/compose.yaml up -d
# CLSERVE_ON is cpu, nvidia, intel, amd or mali. Both variables may go in Immich's .env.
services:
  immich-machine-learning:
    extends:
      file: "${CLSERVE_SOURCE:?Set it to the folder of clserve's repository}/deploy/compose.yaml"
      service: "${CLSERVE_ON:-cpu}"
    # Otherwise the build would take the name of Immich's own image.
    image: "clserve-immich:${CLSERVE_ON:-cpu}"
    pull_policy: build
    profiles: !reset []
    # The protocol has no keys, so its port stays on Compose's own network.
    ports: !reset []
    # It has the database's password.
    env_file: !reset []
    # Immich's container writes the cache as root, so no other user can add a model to it.
    user: "0:0"
    environment:
      CLSERVE_IMMICH: /cache
      CLSERVE_PORT: "3003"
      CLSERVE_MODELS: ""
      CLSERVE_CACHE_DIR: /kernels
      MESA_SHADER_CACHE_DIR: /kernels/mesa
      HF_HOME: /kernels/huggingface
    volumes: !override
      - model-cache:/cache
      - clserve-kernels:/kernels

volumes:
  clserve-kernels:
