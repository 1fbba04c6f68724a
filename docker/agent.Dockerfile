# syntax=docker/dockerfile:1
# ScenarioRunner, CARLA's client and the bridge. ScenarioRunner's pins want Python 3.10 and an older NumPy than ours.

FROM python:3.10-slim-bookworm
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 SCENARIO_RUNNER_ROOT=/opt/scenario_runner CARLA_ROOT=/opt/carla
# ScenarioRunner pins the OpenCV that links these.
RUN apt-get update && apt-get install -y --no-install-recommends libgl1 libglib2.0-0 && rm -rf /var/lib/apt/lists/*
ADD https://github.com/carla-simulator/scenario_runner.git#v0.9.16 /opt/scenario_runner
ADD https://github.com/carla-simulator/carla.git#0.9.16:PythonAPI/carla/agents /opt/carla/PythonAPI/carla/agents
RUN --mount=source=carla_bridge,target=/source \
    pip install -r /opt/scenario_runner/requirements.txt carla==0.9.16 /source
RUN useradd --create-home --uid 1000 reindrive
USER 1000
WORKDIR /home/reindrive
ENTRYPOINT ["reindrive-carla"]
