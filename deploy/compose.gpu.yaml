# docker compose -f compose.yaml -f compose.gpu.yaml up
services:
  setup:
    image: ballast:cuda
    build:
      target: cuda

  ballastd:
    image: ballast:cuda
    # CUDA's libraries take much more of the host, and what the GPU cannot hold is pinned there.
    mem_limit: ${MEMORY_LIMIT:-4g}
    memswap_limit: ${MEMORY_LIMIT:-4g}
    environment:
      BALLAST_DEVICE: cuda
      BALLAST_VRAM: ${VRAM:-90%}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
