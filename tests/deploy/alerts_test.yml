# For `promtool test rules`. In each test, instance a has the fault and b nearly has it.
rule_files: [../../deploy/prometheus/alerts.yml]

evaluation_interval: 1m

tests:
  - name: down
    interval: 1m
    input_series:
      - {series: 'up{job="ballast", instance="a"}', values: 1 0x10}
      - {series: 'up{job="ballast", instance="b"}', values: 1 1 1 0 1x7}
    alert_rule_test:
      - {eval_time: 2m, alertname: BallastDown, exp_alerts: []}
      - eval_time: 4m
        alertname: BallastDown
        exp_alerts:
          - exp_labels: {severity: critical, job: ballast, instance: a}
            exp_annotations:
              summary: a cannot be scraped.
              action: Read the daemon's log, whose last line says why it stopped. If it is running, check the key that Prometheus sends.

  - name: thrashing; b streams with nobody waiting, and c has a queue and streams little
    interval: 1m
    input_series:
      - {series: 'ballast_memory_budget_bytes{instance="a", device="cpu"}', values: 1000x30}
      - {series: 'ballast_memory_budget_bytes{instance="b", device="cpu"}', values: 1000x30}
      - {series: 'ballast_memory_budget_bytes{instance="c", device="cpu"}', values: 1000x30}
      - {series: 'ballast_evicted_bytes_total{instance="a", device="cpu", model="x"}', values: 0+600x30}
      - {series: 'ballast_evicted_bytes_total{instance="a", device="cpu", model="y"}', values: 0+600x30}
      - {series: 'ballast_evicted_bytes_total{instance="b", device="cpu", model="x"}', values: 0+9000x30}
      - {series: 'ballast_evicted_bytes_total{instance="c", device="cpu", model="x"}', values: 0+900x30}
      - {series: 'ballast_queued_requests{instance="a", model="x"}', values: 2x30}
      - {series: 'ballast_queued_requests{instance="b", model="x"}', values: 0x30}
      - {series: 'ballast_queued_requests{instance="c", model="x"}', values: 5x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: BallastThrashing, exp_alerts: []}
      - eval_time: 20m
        alertname: BallastThrashing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: cpu}
            exp_annotations:
              summary: a turns its whole cpu budget over each minute, and requests are waiting.
              action: Raise --memory or --vram until the busiest models stay, pin the one that matters most, or spread the models over more daemons.

  - name: refusals; the mistakes of b's callers are none
    interval: 1m
    input_series:
      - {series: 'ballast_requests_total{instance="a", model="x", code="OK"}', values: 0+90x20}
      - {series: 'ballast_requests_total{instance="a", model="x", code="UNAVAILABLE"}', values: 0+6x20}
      - {series: 'ballast_requests_total{instance="a", model="x", code="RESOURCE_EXHAUSTED"}', values: 0+4x20}
      - {series: 'ballast_requests_total{instance="b", model="x", code="INVALID_ARGUMENT"}', values: 0+96x20}
      - {series: 'ballast_requests_total{instance="b", model="x", code="UNAVAILABLE"}', values: 0+4x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: BallastRefusing, exp_alerts: []}
      - eval_time: 12m
        alertname: BallastRefusing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a refuses 10% of its requests.
              action: For RESOURCE_EXHAUSTED, the callers' error names the limit to raise. For UNAVAILABLE the queue is full, so add a daemon or raise --max-queue.

  - name: lasting pressure; b's eases for a moment
    interval: 1m
    input_series:
      - {series: 'ballast_memory_budget_bytes{instance="a", device="cuda:0"}', values: 1000x30}
      - {series: 'ballast_memory_budget_bytes{instance="b", device="cpu"}', values: 1000x30}
      - {series: 'ballast_memory_limit_bytes{instance="a", device="cuda:0"}', values: 700x30}
      - {series: 'ballast_memory_limit_bytes{instance="b", device="cpu"}', values: 100x10 800 100x18}
    alert_rule_test:
      - eval_time: 20m
        alertname: BallastLastingPressure
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: "cuda:0"}
            exp_annotations:
              summary: Other processes hold a under three quarters of its cuda:0 budget.
              action: Find what else uses that memory, and move or limit it. If it is to stay, lower the daemon's budget to what is left.
