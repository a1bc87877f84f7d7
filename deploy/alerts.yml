# Prometheus alert rules. They expect the daemons to be scraped as job="calibrant".
groups:
  - name: calibrant
    rules:
      - alert: CalibrantDown
        expr: up{job="calibrant"} == 0 or absent(up{job="calibrant"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "calibrantd {{ $labels.instance }} cannot be scraped"
          description: Jobs go on and keep their statistics in memory, but lose them if they end first.
      - alert: CalibrantWritesFailing
        expr: calibrant_writes_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot commit"
          description: The log has the cause, such as a full disk or a lost database. It heals without a restart.
      - alert: CalibrantDatabaseLost
        expr: calibrant_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost PostgreSQL"
          description: The log has the cause. The node recovers by itself.
      - alert: CalibrantReplicationOff
        expr: calibrant_database_replicated == 0 and max_over_time(calibrant_database_replicated[1d]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Commits of {{ $labels.instance }} no longer wait for a standby"
          description: A failover could now lose acknowledged batches. Check synchronous_standby_names.
      - alert: CalibrantDataDamaged
        # The series appears with the first such request, which increase() would miss.
        expr: >
          sum by (instance) (calibrant_requests_total{code="damaged"}
            unless calibrant_requests_total <= (calibrant_requests_total offset 1h)) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has met damaged data"
          description: Check the disk. Delete the damaged run, or restore a backup.
      - alert: CalibrantRestarting
        expr: changes(calibrant_start_time_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"
          description: Look for a memory limit that is too near --memory-budget.
      - alert: CalibrantLogGrowing
        expr: calibrant_database_log_bytes > 2^30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The write-ahead log of {{ $labels.instance }} is over 1 GiB"
          description: Another program may be holding the database open.
      - alert: CalibrantNearConnectionLimit
        expr: calibrant_connections > 0.9 * calibrant_max_connections
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit of connections"
          description: Raise --max-connections, or add a node.
      - alert: CalibrantTurningClientsAway
        expr: rate(calibrant_refusals_total{reason=~"connections|memory|solves|transfers"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps reaching its limit on {{ $labels.reason }}"
          description: Raise that limit, or add a node. calibrant_quota_used shows which token takes most.
      - alert: CalibrantQuotaNearlyUsed
        expr: >
          calibrant_quota_used{resource=~"runs|bytes"} > 0.8 * (calibrant_quota_limit > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.token $labels.instance }} is near its limit of {{ $labels.resource }}"
          description: Delete runs, or raise the token's quota, --max-runs or --max-bytes.
      - alert: CalibrantJobsOverQuota
        expr: rate(calibrant_refusals_total{reason="quota"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses writes that are over a quota"
          description: Jobs keep their data until there is room. `calibrant runs` shows each token's use.
      - alert: CalibrantWritesSlow
        expr: >
          histogram_quantile(0.99,
            rate(calibrant_request_seconds_bucket{method="observe"}[5m])) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes seconds to acknowledge a batch"
          description: The disk or the database is the likely cause.
      - alert: CalibrantReloadFailing
        expr: calibrant_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload its tokens or certificate"
          description: The old ones are still in force. The log has the cause.
      - alert: CalibrantCertificateExpiring
        expr: (calibrant_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within 14 days"
          description: Replace it, and send SIGHUP.
