# The program and its Python package:
#   docker build -t evalpipe .
#   docker run --rm --user "$(id -u)" -v "$PWD:/work" evalpipe run pipeline.toml

FROM rust:1-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && python3 -m venv /opt/build
WORKDIR /source
COPY . .
RUN MATURIN_PEP517_ARGS=--locked /opt/build/bin/pip wheel --no-deps --wheel-dir /wheels .

FROM python:3.13-slim-bookworm
# git tells a run which branch it is on, and so whether it may become a baseline.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=build,source=/wheels,target=/wheels pip install --no-cache-dir /wheels/*.whl
RUN useradd --uid 1000 --create-home evalpipe && install -d -o evalpipe /work
USER 1000
WORKDIR /work
ENTRYPOINT ["evalpipe"]
CMD ["--help"]
