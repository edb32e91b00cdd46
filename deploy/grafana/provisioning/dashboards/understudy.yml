apiVersion: 1
providers:
  - name: understudy
    type: file
    options:
      path: /etc/grafana/dashboards
