apiVersion: 1
providers:
  - name: Ballast
    folder: Ballast
    type: file
    options:
      path: /etc/grafana/dashboards
