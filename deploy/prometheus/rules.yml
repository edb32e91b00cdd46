# Needs Prometheus 2.42 or later. Scrape every process of one installation under one `job`.
# docs/runbook.md has an entry for each alert.
#
# Gauges that come from the store are the same on every replica, so they are combined with max.
# Counters belong to one replica, so they are summed.
groups:
  # At 650 requests a day, five minutes hold two requests, and one failure is a rate of 50%.
  # So a quiet route is judged over a longer window, and only on the share that its counts prove.
  - name: understudy-shares
    rules:
      - record: understudy:signal:total
        labels: {signal: requests}
        expr: sum by (job, instance, route) (understudy_requests_total)
      # A replica of 0.1.0 does not say whose fault a failure was.
      - record: understudy:signal:total
        labels: {signal: failed}
        expr: |
          sum by (job, instance, route) (understudy_failures_total{owner!="caller"})
          or sum by (job, instance, route) (understudy_requests_total{outcome=~"error|timeout|invalid"})
      - record: understudy:signal:total
        labels: {signal: mistaken}
        expr: sum by (job, instance, route) (understudy_failures_total{owner="caller"})
      - record: understudy:signal:total
        labels: {signal: rescued}
        expr: sum by (job, instance, route) (understudy_rescues_total)
      - record: understudy:signal:total
        labels: {signal: wasted_hedges}
        expr: sum by (job, instance, route) (understudy_hedges_total{result=~"lost|unused|put_off"})
      - record: understudy:signal:total
        labels: {signal: slow}
        expr: |
          sum by (job, instance, route) (understudy_request_duration_seconds_count)
          - sum by (job, instance, route) (understudy_request_duration_seconds_bucket{le="30.0"})

      - record: understudy:signal:increase
        labels: {window: 5m}
        expr: round(sum by (job, route, signal) (increase(understudy:signal:total[5m])))
      - record: understudy:signal:increase
        labels: {window: 1h}
        expr: round(sum by (job, route, signal) (increase(understudy:signal:total[1h])))
      - record: understudy:signal:increase
        labels: {window: 6h}
        expr: round(sum by (job, route, signal) (increase(understudy:signal:total[6h])))
      - record: understudy:requests:increase1h
        expr: sum by (job, route) (understudy:signal:increase{signal="requests", window="1h"})

      # The shortest window that holds about 100 requests. Failures page, so they never wait for
      # the longest.
      - record: understudy:signal:recent
        expr: |
          understudy:signal:increase{window="5m"}
            and on (job, route) understudy:requests:increase1h >= 1200
          or ignoring (window) understudy:signal:increase{window="1h", signal="failed"}
          or ignoring (window) understudy:signal:increase{window="1h"}
            and on (job, route) understudy:requests:increase1h >= 100
          or ignoring (window) understudy:signal:increase{window="6h"}

      # (sqrt(n) - 1)^2 is about two standard deviations below a count of n. Under five is no share.
      - record: understudy:signal:proven_share
        expr: |
          max by (job, route, signal) (
            (sqrt(understudy:signal:recent{signal!="requests"} >= 5) - 1) ^ 2
            / on (job, route, window) group_left ()
            (understudy:signal:increase{signal="requests"} > 0)
          )

      - alert: UnderstudyErrors
        expr: understudy:signal:proven_share{signal="failed"} > 0.05
        keep_firing_for: 15m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests on {{ $labels.route }} end in an error or are given up on, even after fallbacks.
          runbook: docs/runbook.md#understudyerrors
      - alert: UnderstudyBadRequests
        expr: understudy:signal:proven_share{signal="mistaken"} > 0.05
        keep_firing_for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests on {{ $labels.route }} are rejected as the caller's mistake.
          runbook: docs/runbook.md#understudybadrequests
      - alert: UnderstudyRescuesHideFailure
        expr: understudy:signal:proven_share{signal="rescued"} > 0.1
        keep_firing_for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of requests on {{ $labels.route }} are rescued from their first choice.
          runbook: docs/runbook.md#understudyrescueshidefailure
      - alert: UnderstudySlow
        expr: understudy:signal:proven_share{signal="slow"} > 0.05
        for: 5m
        keep_firing_for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests on {{ $labels.route }} take more than 30 seconds.
          runbook: docs/runbook.md#understudyslow
      - alert: UnderstudyHedgeWaste
        expr: understudy:signal:proven_share{signal="wasted_hedges"} > 0.1
        for: 15m
        keep_firing_for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of requests on {{ $labels.route }} call for a hedge that does not serve.
          runbook: docs/runbook.md#understudyhedgewaste

  # The evaluator has already weighed these request by request, so most fire at once.
  - name: understudy-routes
    rules:
      - alert: UnderstudyEmptySpike
        expr: max by (job, route, variant) (understudy_empty_spike) == 1
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: Empty answers from {{ $labels.variant }} on {{ $labels.route }} have left their normal.
          runbook: docs/runbook.md#understudyemptyspike
      - alert: UnderstudyRequestsFailing
        expr: max by (job, route) (understudy_alerts{kind="requests_failing"}) > 0
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: Callers on {{ $labels.route }} get errors, or give up waiting.
          runbook: docs/runbook.md#understudyrequestsfailing
      - alert: UnderstudyProviderAvoided
        expr: max by (job, route) (understudy_alerts{kind="provider_avoided"}) > 0
        keep_firing_for: 15m
        labels: {severity: info}
        annotations:
          summary: A provider on {{ $labels.route }} is much worse than the others, and is avoided.
          runbook: docs/runbook.md#understudyprovideravoided
      - alert: UnderstudyFallbacksServing
        expr: max by (job, route) (understudy_alerts{kind="fallbacks_serving"}) > 0
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: Fallbacks, which are not gated, serve over a quarter of {{ $labels.route }}.
          runbook: docs/runbook.md#understudyfallbacksserving
      - alert: UnderstudyBreakerOpen
        expr: max by (job, route, variant) (understudy_breaker_open) == 1
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: The breaker of {{ $labels.variant }} on {{ $labels.route }} is open.
          runbook: docs/runbook.md#understudybreakeropen
      - alert: UnderstudyRolledBack
        expr: time() - max by (job, route) (understudy_last_rollback_timestamp_seconds > 0) < 3600
        labels: {severity: warning}
        annotations:
          summary: A variant on {{ $labels.route }} was rolled back in the last hour.
          runbook: docs/runbook.md#understudyrolledback
      - alert: UnderstudyRollbackBlocked
        expr: max by (job, route) (understudy_alerts{kind="rollback_blocked"}) > 0
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: A new variant on {{ $labels.route }} is failing, and so is the one before it.
          runbook: docs/runbook.md#understudyrollbackblocked
      - alert: UnderstudyPromotionBlocked
        expr: time() - max by (job, route) (understudy_last_refused_promotion_timestamp_seconds > 0) < 3600
        labels: {severity: info}
        annotations:
          summary: The gate refused a promotion on {{ $labels.route }} in the last hour.
          runbook: docs/runbook.md#understudypromotionblocked
      - alert: UnderstudyVariantHeld
        expr: max by (job, route, variant) (understudy_held) == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The policy asks for {{ $labels.variant }} on {{ $labels.route }}, but it may not serve.
          runbook: docs/runbook.md#understudyvariantheld
      - alert: UnderstudySpendCapReached
        expr: max by (job, route) (understudy_shadow_at_cap) == 1
        for: 10m
        keep_firing_for: 15m
        labels: {severity: info}
        annotations:
          summary: Shadowing on {{ $labels.route }} waits for the next UTC day or a higher cap.
          runbook: docs/runbook.md#understudyspendcapreached
      - alert: UnderstudySamplesDropped
        expr: round(sum by (job, route) (increase(understudy_samples_total{result=~"queue_full|sanitizer_failed"}[1h]))) >= 5
        keep_firing_for: 30m
        labels: {severity: warning}
        annotations:
          summary: Samples on {{ $labels.route }} are dropped before they reach the store.
          runbook: docs/runbook.md#understudysamplesdropped

  - name: understudy-processes
    rules:
      - alert: UnderstudyDown
        expr: up{job="understudy"} == 0 or absent(up{job="understudy"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape {{ or $labels.instance "any Understudy" }}.
          runbook: docs/runbook.md#understudydown
      - alert: UnderstudyRejecting
        expr: round(sum by (job, reason) (increase(understudy_rejected_total{reason=~"overloaded|not_ready|internal"}[30m]))) >= 5
        labels: {severity: critical}
        annotations:
          summary: The gateway itself turns requests away, as {{ $labels.reason }}.
          runbook: docs/runbook.md#understudyrejecting
      # The next three fire within a minute when scraped and evaluated every 15 s. Their `offset`
      # spares a process that has only just started.
      # Measured from the last reading and not from now, so that a store outage is not blamed on it.
      - alert: UnderstudyEvaluatorStalled
        expr: |
          abs(
            max by (job) (understudy_store_read_timestamp_seconds > 0)
            - max by (job) (understudy_evaluator_seen_timestamp_seconds)
          ) > 30
          and on (job) understudy_store_read_timestamp_seconds offset 30s > 0
        labels: {severity: critical}
        annotations:
          summary: No evaluator is at work, so no spike is detected and nothing is rolled back.
          runbook: docs/runbook.md#understudyevaluatorstalled
      - alert: UnderstudyStoreUnreadable
        expr: |
          max by (job, instance) (
            timestamp(understudy_store_read_timestamp_seconds) - understudy_store_read_timestamp_seconds
          ) > 30
          and on (job, instance) understudy_store_read_timestamp_seconds offset 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read the store, and would miss a rollback."
          runbook: docs/runbook.md#understudystoreunreadable
      - alert: UnderstudyStoreUnwritable
        expr: |
          max by (job, instance) (
            timestamp(understudy_store_written_timestamp_seconds) - understudy_store_written_timestamp_seconds
          ) > 30
          and on (job, instance) understudy_store_written_timestamp_seconds offset 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to the store, so its requests go unwatched."
          runbook: docs/runbook.md#understudystoreunwritable
      - alert: UnderstudyChoreCrashing
        expr: sum by (job, instance, work) (increase(understudy_crashes_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.work }} chore of {{ $labels.instance }} meets an error of Understudy's own.
          runbook: docs/runbook.md#understudychorecrashing
      - alert: UnderstudyRecordsDropped
        expr: sum by (job, queue) (increase(understudy_dropped_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.queue }} queue has lost items.
          runbook: docs/runbook.md#understudyrecordsdropped
      - alert: UnderstudyPolicyRefused
        expr: max by (job, instance) (understudy_policy_refused) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its policy file, and may not survive a restart."
          runbook: docs/runbook.md#understudypolicyrefused
      - alert: UnderstudyProcessRestarting
        expr: round(sum by (job, instance, process) (increase(understudy_restarts_total[30m]))) >= 3
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.process }} process of {{ $labels.instance }} keeps dying.
          runbook: docs/runbook.md#understudyprocessrestarting
