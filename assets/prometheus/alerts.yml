# Alert rules for the metrics of `stormlog-tui record --metrics`. Load them with `rule_files`.
groups:
  - name: stormlog
    rules:
      - alert: StormlogOutOfMemorySoon
        # The forecast needs sustained growth already, so the rule does not wait again.
        expr: stormlog_time_to_oom_seconds < 900 and stormlog_sample_age_seconds < 30
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.host }} is leaking, and will be full in {{ $value | humanizeDuration }}"
          description: "Save a checkpoint now. `stormlog-tui --ssh {{ $labels.host }}` shows the trend."

      - alert: StormlogMemoryLeak
        expr: stormlog_memory_leak_bytes_per_second > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.host }} grows by {{ $value | humanize1024 }}B a second"

      - alert: StormlogMemoryCritical
        expr: stormlog_memory_fill_ratio > 0.95
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.host }} is {{ $value | humanizePercentage }} full"

      - alert: StormlogFragmented
        expr: stormlog_memory_fragmentation_ratio > 0.5 and stormlog_memory_fill_ratio > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The allocator of {{ $labels.device }} on {{ $labels.host }} is {{ $value | humanizePercentage }} fragmented"

      - alert: StormlogCollectorFailing
        expr: stormlog_collector_health == 2
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.host }} gives no figures"

      - alert: StormlogRankSilent
        expr: stormlog_sample_age_seconds > 120 and stormlog_collector_health < 2
        labels:
          severity: warning
        annotations:
          summary: "Rank {{ $labels.rank }} on {{ $labels.host }} has sent nothing for {{ $value | humanizeDuration }}"
