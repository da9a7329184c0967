# docker compose up, and then http://127.0.0.1:3000. docs/deployment.md has the rest.
name: ballast

x-ballast: &ballast
  image: ballast:cpu
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  setup:
    <<: *ballast
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: cpu
    entrypoint: [/bin/sh, /setup.sh]
    healthcheck:
      disable: true
    environment:
      MODELS: ${MODELS-openai-community/gpt2 distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M-Instruct sentence-transformers/all-MiniLM-L6-v2}
      HF_TOKEN:
    volumes:
      - ./setup.sh:/setup.sh:ro
      - models:/models
      - api-key:/keys/api
      - admin-key:/keys/admin
      - grafana-key:/keys/grafana

  ballastd:
    <<: *ballast
    depends_on:
      setup:
        condition: service_completed_successfully
    restart: unless-stopped
    # The daemon takes 85% of this as its budget.
    mem_limit: ${MEMORY_LIMIT:-768m}
    memswap_limit: ${MEMORY_LIMIT:-768m}
    stop_grace_period: 40s
    environment:
      BALLAST_API_KEY_FILE: /keys/api/key
      BALLAST_ADMIN_KEY_FILE: /keys/admin/key
      BALLAST_KEY_FILE: /keys/admin/key # For `docker compose exec ballastd ballast ...`.
    ports:
      - 127.0.0.1:8001:8001
      - 127.0.0.1:8002:8002
    volumes:
      - models:/models:ro
      - state:/var/lib/ballast
      - api-key:/keys/api:ro
      - admin-key:/keys/admin:ro

  prometheus:
    image: prom/prometheus:v3.5.0
    depends_on:
      setup:
        condition: service_completed_successfully
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - api-key:/keys/api:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    depends_on: [prometheus]
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD__FILE: /keys/grafana/key
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/memory.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-key:/keys/grafana:ro
      - grafana:/var/lib/grafana

volumes:
  models:
  state:
  api-key:
  admin-key:
  grafana-key:
  prometheus:
  grafana:
