# As shipped, alerts show on Alertmanager's page and go nowhere else. Fill in the two receivers.
route:
  receiver: tickets
  group_by: [job, alertname, route]
  repeat_interval: 12h
  routes:
    - matchers: ['severity="critical"']
      receiver: pages
      repeat_interval: 1h

receivers:
  - name: pages
    # slack_configs:
    #   - api_url_file: /etc/alertmanager/slack.secret
    #     text: "{{ range .Alerts }}{{ .Annotations.summary }} {{ .Annotations.runbook }}\n{{ end }}"
    #     send_resolved: true
  - name: tickets

# One cause, one notice.
inhibit_rules:
  - source_matchers: ['alertname=~"UnderstudyFallbacksServing|UnderstudyEmptySpike"']
    target_matchers: ['alertname="UnderstudyRescuesHideFailure"']
    equal: [job, route]
  - source_matchers: ['alertname="UnderstudyStoreUnreadable"']
    target_matchers: ['alertname="UnderstudyStoreUnwritable"']
    equal: [job, instance]
