groups:
  - name: ballast
    rules:
      - alert: BallastDown
        expr: up{job="ballast"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          action: Read the daemon's log, whose last line says why it stopped. If it is running, check the key that Prometheus sends.

      # Streaming alone is what a small budget is for, so this also asks that callers are queueing behind it.
      - alert: BallastThrashing
        expr: |
          sum by (instance, device) (rate(ballast_evicted_bytes_total[5m])) * 60
            > on (instance, device) ballast_memory_budget_bytes
          and on (instance) sum by (instance) (avg_over_time(ballast_queued_requests[5m])) >= 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} turns its whole {{ $labels.device }} budget over each minute, and requests are waiting."
          action: Raise --memory or --vram until the busiest models stay, pin the one that matters most, or spread the models over more daemons.

      - alert: BallastRefusing
        expr: |
          sum by (instance) (rate(ballast_requests_total{code=~"RESOURCE_EXHAUSTED|UNAVAILABLE"}[5m]))
            / sum by (instance) (rate(ballast_requests_total[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its requests."
          action: For RESOURCE_EXHAUSTED, the callers' error names the limit to raise. For UNAVAILABLE the queue is full, so add a daemon or raise --max-queue.

      - alert: BallastLastingPressure
        expr: ballast_memory_limit_bytes < 0.75 * ballast_memory_budget_bytes
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Other processes hold {{ $labels.instance }} under three quarters of its {{ $labels.device }} budget."
          action: Find what else uses that memory, and move or limit it. If it is to stay, lower the daemon's budget to what is left.
