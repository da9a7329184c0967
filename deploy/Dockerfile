# docker build -f deploy/Dockerfile -t ballast .
# docker build -f deploy/Dockerfile -t ballast:slim --target slim .
# docker build -f deploy/Dockerfile -t ballast:cuda --target cuda .
# `slim` leaves out the add-on with LibTorch, so it runs no exported programs and does no tuning.
# The CUDA libraries come in the add-on, and the driver from NVIDIA's container toolkit.

FROM debian:bookworm-slim AS source
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl make && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .

FROM source AS build-slim
RUN --mount=type=cache,target=/root/.cache/ballast make install PREFIX=/staged

FROM source AS build-cpu
RUN --mount=type=cache,target=/root/.cache/ballast make install PREFIX=/staged TORCH=1

FROM source AS build-cuda
RUN --mount=type=cache,target=/root/.cache/ballast make install PREFIX=/staged CUDA=1

FROM debian:bookworm-slim AS runtime
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/ballast --no-create-home ballast \
    && install -d -o ballast -g ballast /var/lib/ballast /models /keys/api /keys/admin /keys/grafana
ENV PATH=/opt/ballast/bin:$PATH \
    HF_HUB_CACHE=/models \
    BALLAST_MODELS=/models \
    BALLAST_STATE_DIR=/var/lib/ballast \
    BALLAST_LISTEN=0.0.0.0:8001 \
    BALLAST_HTTP=0.0.0.0:8002
USER 10001:10001
EXPOSE 8001 8002
HEALTHCHECK --interval=10s --start-period=60s CMD curl -fs --fail-early 'http://127.0.0.1:8002/{healthz,readyz}' \
    || curl -fsk --fail-early 'https://127.0.0.1:8002/{healthz,readyz}'
ENTRYPOINT ["ballastd"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-cuda /staged/lib/ballast /opt/ballast

FROM runtime AS slim
COPY --from=build-slim /staged/lib/ballast /opt/ballast

FROM runtime AS cpu
COPY --from=build-cpu /staged/lib/ballast /opt/ballast
