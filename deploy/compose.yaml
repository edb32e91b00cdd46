# One gateway with Prometheus, Alertmanager and Grafana. docs/deploy.md lists the variables.
# Every port is published on this machine only.
x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  understudy:
    <<: *confined
    image: understudy
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, --host=0.0.0.0, --drain-seconds=300]
    # The drain, then up to 25 seconds for the last writes.
    stop_grace_period: 330s
    init: true
    read_only: true
    tmpfs: [/tmp]
    environment:
      OPENROUTER_API_KEY: ${OPENROUTER_API_KEY:?set it to your OpenRouter key}
      UNDERSTUDY_CLIENT_KEYS: ${UNDERSTUDY_CLIENT_KEYS:-}
      UNDERSTUDY_ADMIN_TOKEN: ${UNDERSTUDY_ADMIN_TOKEN:?set it to a long random text}
      UNDERSTUDY_STORE: ${UNDERSTUDY_STORE:-sqlite:////var/lib/understudy/understudy.db}
    volumes:
      # The folder and not the file: a mounted file does not follow an editor that replaces it.
      - type: bind
        source: ${POLICY_FOLDER:?set it to the full path of the folder that holds understudy.yaml}
        target: /etc/understudy
        read_only: true
      - store:/var/lib/understudy
    ports:
      - ${GATEWAY_ADDRESS:-127.0.0.1}:8080:8080
      - 127.0.0.1:9464:9464
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 15s
      timeout: 5s
      start_period: 30s

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    read_only: true
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.28.1
    read_only: true
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?set it to a password for Grafana}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/understudy.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  store:
    # Holds the ledger. The name does not change with the folder that Compose is run from.
    name: understudy-store
  prometheus:
  alertmanager:
  grafana:
