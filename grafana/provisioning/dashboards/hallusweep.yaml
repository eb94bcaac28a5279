apiVersion: 1
providers:
  - name: hallusweep
    folder: hallusweep
    type: file
    options:
      path: /var/lib/grafana/dashboards
