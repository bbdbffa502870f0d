# Alert rules for Prometheus. Name this file under rule_files in prometheus.yml.
groups:
  - name: gpucache
    rules:
      - alert: GpucacheDaemonDown
        expr: gpucache_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: gpucached on {{ $labels.instance }} does not answer; run gpucachectl doctor

      - alert: GpucacheDaemonRestarting
        expr: resets(gpucache_uptime_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: gpucached on {{ $labels.instance }} keeps restarting; read its log

      # A job that meets its own limit, or asks for more than there is, is no fault of the node.
      - alert: GpucacheRequestsRefused
        expr: >
          sum without (kind) (increase(gpucache_events_total{kind="refusal",
          reason!~"limit|too_large|session"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.memory }} on {{ $labels.instance }} refuses requests ({{ $labels.reason }});
            run gpucachectl events --kind refusal

      # Cached and idle memory is there for whoever asks, so it does not count. Outsiders count
      # as far as they reach into the capacity.
      - alert: GpucacheMemoryNearlyFull
        expr: >
          (gpucache_leased_bytes + gpucache_orphaned_bytes - gpucache_idle_bytes
          + gpucache_published_bytes + gpucache_withheld_bytes
          + gpucache_unusable_bytes) / gpucache_capacity_bytes > 0.95
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of {{ $labels.memory }} on {{ $labels.instance }}
            cannot be reclaimed; run gpucachectl top

      - alert: GpucacheLongWait
        expr: gpucache_longest_wait_seconds > 1800
        labels: {severity: info}
        annotations:
          summary: >-
            A request has waited over 30 minutes for {{ $labels.memory }} on
            {{ $labels.instance }}; run gpucachectl top

      - alert: GpucacheClientUnresponsive
        expr: gpucache_unresponsive_clients > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            A stopped client keeps idle {{ $labels.memory }} on {{ $labels.instance }} from others;
            run gpucachectl stats

      # No capture and few kernels last this long, so it probably hangs in the driver.
      - alert: GpucacheClientDelayed
        expr: gpucache_delayed_clients > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: >-
            A client's kernel or capture keeps idle {{ $labels.memory }} on {{ $labels.instance }}
            from others; run gpucachectl stats
