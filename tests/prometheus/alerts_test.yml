# For "promtool test rules". Each alert has a node where it must fire, and one where it must not.
rule_files: [../../client/exporter/alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'gpucache_up{instance="down"}', values: 1 0 0 0}
      - {series: 'gpucache_up{instance="upgraded"}', values: 1 1 1 0}
      - {series: 'gpucache_uptime_seconds{instance="down"}', values: 90 5 65 5 65 5}
      - {series: 'gpucache_uptime_seconds{instance="upgraded"}', values: 90 5+60x4}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpucacheDaemonDown
        exp_alerts:
          - exp_labels: {instance: down, severity: critical}
            exp_annotations:
              summary: gpucached on down does not answer; run gpucachectl doctor
      - eval_time: 5m
        alertname: GpucacheDaemonRestarting
        exp_alerts:
          - exp_labels: {instance: down, severity: warning}
            exp_annotations:
              summary: gpucached on down keeps restarting; read its log

  - interval: 1m
    input_series:
      - series: 'gpucache_events_total{instance="a",memory="cuda:0",kind="refusal",reason="full"}'
        values: 0 0 1x20
      - series: 'gpucache_events_total{instance="a",memory="cuda:0",kind="refusal",reason="limit"}'
        values: 0+1x22
      - series: 'gpucache_events_total{instance="a",memory="cuda:0",kind="reclaim",reason="request"}'
        values: 0+9x22
    alert_rule_test:
      - eval_time: 3m
        alertname: GpucacheRequestsRefused
        exp_alerts:
          - exp_labels: {instance: a, memory: 'cuda:0', reason: full, severity: warning}
            exp_annotations:
              summary: cuda:0 on a refuses requests (full); run gpucachectl events --kind refusal
      - {eval_time: 20m, alertname: GpucacheRequestsRefused, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'gpucache_capacity_bytes{instance="live",memory="host"}', values: 100x20}
      - {series: 'gpucache_leased_bytes{instance="live",memory="host"}', values: 70x20}
      - {series: 'gpucache_idle_bytes{instance="live",memory="host"}', values: 2x20}
      - {series: 'gpucache_orphaned_bytes{instance="live",memory="host"}', values: 10x20}
      - {series: 'gpucache_published_bytes{instance="live",memory="host"}', values: 10x20}
      - {series: 'gpucache_withheld_bytes{instance="live",memory="host"}', values: 10x20}
      - {series: 'gpucache_capacity_bytes{instance="idle",memory="host"}', values: 100x20}
      - {series: 'gpucache_leased_bytes{instance="idle",memory="host"}', values: 100x20}
      - {series: 'gpucache_idle_bytes{instance="idle",memory="host"}', values: 50x20}
      - {series: 'gpucache_orphaned_bytes{instance="idle",memory="host"}', values: 0x20}
      - {series: 'gpucache_published_bytes{instance="idle",memory="host"}', values: 0x20}
      - {series: 'gpucache_withheld_bytes{instance="idle",memory="host"}', values: 0x20}
      - {series: 'gpucache_unusable_bytes{instance="live",memory="host"}', values: 0x20}
      - {series: 'gpucache_unusable_bytes{instance="idle",memory="host"}', values: 0x20}
      - {series: 'gpucache_capacity_bytes{instance="outside",memory="host"}', values: 100x20}
      - {series: 'gpucache_unusable_bytes{instance="outside",memory="host"}', values: 96x20}
      - {series: 'gpucache_leased_bytes{instance="outside",memory="host"}', values: 0x20}
      - {series: 'gpucache_idle_bytes{instance="outside",memory="host"}', values: 0x20}
      - {series: 'gpucache_orphaned_bytes{instance="outside",memory="host"}', values: 0x20}
      - {series: 'gpucache_published_bytes{instance="outside",memory="host"}', values: 0x20}
      - {series: 'gpucache_withheld_bytes{instance="outside",memory="host"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: GpucacheMemoryNearlyFull, exp_alerts: []}
      - eval_time: 16m
        alertname: GpucacheMemoryNearlyFull
        exp_alerts:
          - exp_labels: {instance: live, memory: host, severity: info}
            exp_annotations:
              summary: 98% of host on live cannot be reclaimed; run gpucachectl top
          - exp_labels: {instance: outside, memory: host, severity: info}
            exp_annotations:
              summary: 96% of host on outside cannot be reclaimed; run gpucachectl top

  - interval: 1m
    input_series:
      - {series: 'gpucache_longest_wait_seconds{instance="a",memory="host"}', values: 0+60x40}
      - {series: 'gpucache_unresponsive_clients{instance="a",memory="host"}', values: 1x40}
      - {series: 'gpucache_unresponsive_clients{instance="b",memory="host"}', values: 0x28 1x12}
    alert_rule_test:
      - {eval_time: 29m, alertname: GpucacheLongWait, exp_alerts: []}
      - eval_time: 31m
        alertname: GpucacheLongWait
        exp_alerts:
          - exp_labels: {instance: a, memory: host, severity: info}
            exp_annotations:
              summary: A request has waited over 30 minutes for host on a; run gpucachectl top
      - eval_time: 31m
        alertname: GpucacheClientUnresponsive
        exp_alerts:
          - exp_labels: {instance: a, memory: host, severity: warning}
            exp_annotations:
              summary: A stopped client keeps idle host on a from others; run gpucachectl stats

  - interval: 1m
    input_series:
      - {series: 'gpucache_delayed_clients{instance="a",memory="host"}', values: 1x70}
      - {series: 'gpucache_delayed_clients{instance="b",memory="host"}', values: 0x40 1x30}
    alert_rule_test:
      - eval_time: 61m
        alertname: GpucacheClientDelayed
        exp_alerts:
          - exp_labels: {instance: a, memory: host, severity: info}
            exp_annotations:
              summary: A client's kernel or capture keeps idle host on a from others; run gpucachectl stats
