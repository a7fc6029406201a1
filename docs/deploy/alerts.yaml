# Prometheus alert rules. They expect a scrape job named "presence".
groups:
  - name: presence
    rules:
      - alert: PresenceServerDown
        expr: up{job="presence"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses the scrape's key."

      - alert: PresenceRedisUnreachable
        expr: presence_shards_down > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach some or all of Redis, so counts are stale."

      - alert: PresenceRedisFull
        # Near the limit, each viewer who leaves makes room for a moment.
        expr: max_over_time(presence_redis_state{state="full"}[2m]) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Redis is at its maxmemory, so {{ $labels.instance }} refuses newcomers."

      - alert: PresenceRedisEvicting
        # Evictions come in bursts, each of which makes counts stale.
        expr: max_over_time(presence_redis_state{state="evicting"}[5m]) == 1
        labels: { severity: critical }
        annotations:
          summary: "Redis evicts keys. Raise maxmemory, and set maxmemory-policy to noeviction."

      - alert: PresenceRedisRecovering
        expr: presence_redis_state{state="recovering"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is still rebuilding counts, which are stale meanwhile."

      - alert: PresenceCountsLate
        expr: presence_redis_state{state="late"} == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Counts on {{ $labels.instance }} are late and marked stale. Its log says why."

      - alert: PresenceServerShedding
        expr: rate(presence_refusals_total{code="overloaded"}[1m]) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot keep up, and turns newcomers away. Add nodes."

      - alert: PresenceServerFull
        expr: increase(presence_refusals_total{code="node_full"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is turning viewers away. Add nodes."

      - alert: PresenceKeySetUnavailable
        expr: increase(presence_refusals_total{code="keys_unavailable"}[5m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot get --jwks-url, so users cannot sign in."

      - alert: PresenceNotificationsLost
        expr: presence_bell_connected == 0 unless presence_shards_down > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has no pub/sub link, so counts are right but late."

      - alert: PresenceRedisSlow
        expr: histogram_quantile(0.99, rate(presence_redis_latency_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One Redis call in 100 from {{ $labels.instance }} takes over 250 ms."

      - alert: PresenceServerOverloaded
        expr: histogram_quantile(0.99, rate(presence_loop_lag_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The event loop of {{ $labels.instance }} runs late. Add workers or CPU."

      - alert: PresenceKeepsRefilling
        # One loss of Redis's data is one burst, which leaves this window before the alert fires.
        expr: increase(presence_refills_total[10m]) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing its leases, or Redis its data."

      - alert: PresenceDatabaseUnusable
        expr: presence_database_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use SQL. Live counts go on, and history waits."

      - alert: PresenceHistoryProcessDown
        expr: presence_history_process_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The history process of {{ $labels.instance }} keeps hanging or ending."

      - alert: PresenceArchivingStopped
        # When a store is down, its own alert names the cause.
        expr: >-
          presence_archiving_up == 0 unless presence_shards_down > 0
          unless presence_database_up == 0 unless presence_history_process_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "History is overdue. /v1/health on {{ $labels.instance }} says why."

      - alert: PresenceHistoryBehind
        expr: max(presence_archive_lag_seconds) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "History is over five minutes behind."

      - alert: PresenceHistoryLost
        expr: sum(increase(presence_archive_lost_events_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Events were dropped before they reached SQL."

      - alert: PresenceWebhookFailing
        expr: min by (url) (presence_webhook_up) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.url }} fails, or its events are overdue."

      - alert: PresenceWebhookEventsRejected
        expr: sum by (url) (increase(presence_webhook_rejected_events_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.url }} kept rejecting some events, which were set aside."

      - alert: PresenceWebhookEventsLost
        expr: sum by (url) (increase(presence_webhook_lost_events_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Events for {{ $labels.url }} were dropped. It must read the state again."
