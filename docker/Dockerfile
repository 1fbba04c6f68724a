# syntax=docker/dockerfile:1
# Build from the repository's root: docker build -f docker/Dockerfile --target cpu -t reindrivegen:cpu .

FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 reindrive \
    && install -d -o reindrive /data /export /keys /client-key \
    && install -d -m 1777 /cache
# These also serve `docker run --user`, whose user has no name and no home.
ENV USER=reindrive HOME=/cache XDG_CACHE_HOME=/cache NUMBA_CACHE_DIR=/cache/numba
WORKDIR /data
ENTRYPOINT ["reindrive"]
CMD ["--help"]

# PyTorch's wheels bring the CUDA libraries, and the container runtime brings the driver. Triton needs a C compiler.
FROM base AS cuda
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
ARG EXTRAS=train
RUN --mount=target=/source pip install "/source[${EXTRAS}]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000

FROM base AS cpu
RUN --mount=target=/source pip install /source
USER 1000
