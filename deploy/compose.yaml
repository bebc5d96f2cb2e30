# docker compose -f deploy/compose.yaml up cpu    (or nvidia, intel, amd, mali)
# It serves the models in the folder that MODELS names, or else in deploy/models.
name: clserve

x-server: &server
  ports: ["127.0.0.1:8000:8000"]
  volumes: ["kernels:/var/cache/clserve", "uploads:/var/lib/clserve", "${MODELS:-./models}:/models:ro"]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 30s

# RENDER_GID is the group that owns /dev/dri/renderD128 on the host.
x-render-node: &render-node
  <<: *server
  devices: [/dev/dri]
  group_add: ["${RENDER_GID:-video}"]
  environment: {CLSERVE_DEVICE: gpu}

services:
  cpu:
    <<: *server
    build: {context: ..}

  nvidia:
    <<: *server
    profiles: [nvidia]
    build: {context: .., args: {GPU: nvidia}}
    environment: {CLSERVE_DEVICE: gpu}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  intel:
    <<: *render-node
    profiles: [intel]
    build: {context: .., args: {GPU: intel}}

  amd:
    <<: *render-node
    profiles: [amd]
    build: {context: .., args: {GPU: amd}}

  mali:
    <<: *render-node
    profiles: [mali]
    build: {context: .., args: {GPU: mali}}

volumes:
  kernels:
  uploads:
