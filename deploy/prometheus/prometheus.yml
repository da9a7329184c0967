global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: ballast
    authorization:
      credentials_file: /keys/api/key
    static_configs:
      - targets: ["ballastd:8002"]
