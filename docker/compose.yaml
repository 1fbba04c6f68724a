# An agent drives through a scenario on a recorded street: docker compose -f docker/compose.yaml run --rm agent
# No port is published, since CARLA has no authentication. docs/install.md lists the variables.
name: reindrive

x-confined: &confined
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-simulator: &simulator
  <<: *confined
  build: {context: .., dockerfile: docker/Dockerfile, target: cpu}

x-scene: &scene
  type: bind
  source: ${SCENE:-../demo/scene}
  target: /scene
  read_only: true
  bind: {create_host_path: false}

x-files: &files
  type: bind
  source: ${FILES:-.}
  target: /files
  read_only: true
  bind: {create_host_path: false}

services:
  # Keys are made once, since a server that is still up holds them. The agent never sees the server's.
  keys:
    <<: *simulator
    entrypoint: [sh, -ec]
    command:
      - test -e /keys/pair || reindrive keys /keys/pair; cp /keys/pair/client.key /client-key/
    volumes: ["keys:/keys", "client-key:/client-key"]

  export:
    <<: *simulator
    working_dir: /files
    command: [scenario, export, "${SCENARIO:-lead-collision}", --scene, /scene, -o, /export/fitted, --overwrite]
    volumes: [*scene, *files, "export:/export", "cache:/cache"]

  server:
    <<: *simulator
    command: [serve, /scene, --bind, "tcp://0.0.0.0:5555", --keys, /keys/pair/server.key]
    volumes: [*scene, "keys:/keys:ro", "cache:/cache"]
    depends_on:
      keys: {condition: service_completed_successfully}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from reindrive_bridge.client import Client; Client(keys="/keys/pair/client.key").info()
      interval: 10s
      timeout: 60s
      start_period: 120s

  carla:
    <<: *confined
    image: carlasim/carla:0.9.16
    user: carla  # It owns the maps, among which the server writes the scene's road.
    command: [bash, CarlaUE4.sh, -RenderOffScreen, -nosound]
    environment: {NVIDIA_DRIVER_CAPABILITIES: all}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/2000"]
      interval: 10s
      start_period: 180s

  agent:
    <<: *confined
    build: {context: .., dockerfile: docker/agent.Dockerfile}
    environment: {REINDRIVE_KEYS: /client-key/client.key}
    command:
      - --agent=/files/${AGENT:-example_agent.py}
      - --openscenario=/export/fitted/scenario.xosc
      - --server=tcp://server:5555
      - --host=carla
      - --timeout=120
      - --output
    volumes: [*files, "export:/export:ro", "client-key:/client-key:ro"]
    depends_on:
      export: {condition: service_completed_successfully}
      server: {condition: service_healthy}
      carla: {condition: service_healthy}

volumes:
  cache:
  client-key:
  export:
  keys:
