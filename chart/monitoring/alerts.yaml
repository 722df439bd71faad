# Prometheus alert rules for podsyncer. The replicas of one tenant's syncer are the targets that share a job and a
# namespace, so each rule fires once for each tenant.
groups:
- name: podsyncer
  rules:
  # The first half needs no particular job name, and sees a target that has left service discovery. The second sees
  # one that never answered, or has been silent for longer than the first remembers.
  - alert: PodsyncerDown
    expr: |
      (
        group by (job, namespace) (last_over_time(podsyncer_leader[1h]))
        or group by (job, namespace) (up{job=~".*podsyncer.*", job!~"virtual-.*"})
      )
      unless group by (job, namespace) (podsyncer_leader)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of {{ $labels.namespace }}/{{ $labels.job }} answers
      description: Running pods go on, but none starts, and logs and exec fail. Read the syncer's log.

  - alert: PodsyncerNotSyncing
    expr: |
      sum by (job, namespace) (podsyncer_leader) == 0
      unless on (job, namespace) podsyncer_sleep_state{state="asleep"} == 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of {{ $labels.namespace }}/{{ $labels.job }} syncs
      description: None has loaded its caches or can take the Lease. /readyz names the cause.

  - alert: PodsyncerStuckBetweenStates
    expr: max by (job, namespace, state) (podsyncer_sleep_state{state=~"falling_asleep|waking"}) == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.job }} is still {{ $labels.state }}"
      description: A pod does not stop, or the control plane does not start. podsyncer doctor names the cause.

  - alert: PodsyncerSeveralLeaders
    expr: sum by (job, namespace) (podsyncer_leader) > 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value }} replicas of {{ $labels.namespace }}/{{ $labels.job }} sync at once"
      description: Pass --leader-elect to each, or give each tenant a job or namespace of its own.

  # The first half is the syncer's view, which needs no scrape of the API server and outlasts its pod.
  - alert: PodsyncerVirtualApiDown
    expr: |
      (
        sum by (job, namespace) (
          rate(podsyncer_api_requests_total{cluster="virtual", result=~"server_error|timeout|unreachable"}[2m])
        ) > 0
        unless sum by (job, namespace) (rate(podsyncer_api_requests_total{cluster="virtual", result="ok"}[2m])) > 0
      )
      or max by (job, namespace) (up{job=~"virtual-apiserver-.*"}) == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: The virtual API server of {{ $labels.namespace }}/{{ $labels.job }} does not answer
      description: Running pods go on, but the tenant can change nothing. podsyncer doctor names the cause.

  # Writes are refused from three quarters of the quota.
  - alert: PodsyncerStoreNearlyFull
    expr: |
      max by (job, namespace) (
        etcd_mvcc_db_total_size_in_use_in_bytes{job=~"virtual-store-.*"} / etcd_server_quota_backend_bytes
      ) > 0.6
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The etcd of {{ $labels.namespace }}/{{ $labels.job }} is nearly full
      description: When it is full, the virtual cluster takes no more writes. Delete objects, or raise the control plane's memory limits.

  # Both follow the certificates' lifetime: one fires when a renewal is late, the other when half of the margin is gone.
  - alert: PodsyncerCertificateNotRenewed
    expr: time() > min by (job, namespace) (podsyncer_certificate_timestamp_seconds{event="renewal"})
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A certificate of {{ $labels.namespace }}/{{ $labels.job }} is overdue for renewal
      description: The syncer's log says why. If it names no failure, your own CA is nearing its expiry.

  - alert: PodsyncerCertificateExpiring
    expr: time() > avg by (job, namespace) (podsyncer_certificate_timestamp_seconds)
    labels: {severity: critical}
    annotations:
      summary: A certificate of {{ $labels.namespace }}/{{ $labels.job }} is about to expire
      description: The virtual API server stops working when it does. podsyncer doctor shows the date.

  # A backup may wait 35 minutes for the lock of one that was killed.
  - alert: PodsyncerBackupFailed
    expr: |
      max by (job, namespace) (podsyncer_backup_timestamp_seconds{event="scheduled"})
      > max by (job, namespace) (podsyncer_backup_timestamp_seconds{event="succeeded"})
    for: 50m
    labels: {severity: warning}
    annotations:
      summary: The latest backup of {{ $labels.namespace }}/{{ $labels.job }} failed
      description: Read the log of its Job's pod.

  # A refusal is left out: a tenant can cause any number of them with pods that are over its quota.
  - alert: PodsyncerApiFailing
    expr: |
      sum by (job, namespace, cluster) (
        rate(podsyncer_api_requests_total{result=~"server_error|throttled|timeout|unreachable"}[5m])
      )
      / sum by (job, namespace, cluster) (rate(podsyncer_api_requests_total[5m])) > 0.2
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The {{ $labels.cluster }} API server fails {{ $labels.namespace }}/{{ $labels.job }}
      description: "{{ $value | humanizePercentage }} of the calls fail. Run podsyncer doctor."

  - alert: PodsyncerSlow
    expr: |
      histogram_quantile(0.9, sum by (job, namespace, le) (rate(podsyncer_sync_duration_seconds_bucket[5m]))) > 10
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Changes take over 10 s to cross {{ $labels.namespace }}/{{ $labels.job }}
      description: Look at both API servers' latency, --host-qps and the syncer's CPU limit.

  - alert: PodsyncerBacklog
    expr: |
      sum by (job, namespace) (podsyncer_queue_depth and on (job, namespace, instance) podsyncer_leader == 1) > 100
      unless on (job, namespace) podsyncer_sleep_state{state="asleep"} == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} objects wait in {{ $labels.namespace }}/{{ $labels.job }}"
      description: Look at both API servers' latency, --host-qps and the syncer's CPU limit.

  # Counted once, at start-up, so there is no increase to see.
  - alert: PodsyncerPermissionMissing
    expr: max by (job, namespace) (podsyncer_errors_total{reason="missing_permission"}) > 0
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.job }} lacks {{ $value }} host permissions"
      description: podsyncer doctor lists them. Add them to the Role and restart the syncer.

  - alert: PodsyncerErrorsPersist
    expr: |
      sum by (job, namespace, reason) (
        rate(podsyncer_errors_total{reason=~"certificate|contested|identity|too_many_connections"}[5m])
      ) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.job }} keeps failing: {{ $labels.reason }}"
      description: This does not pass by itself. podsyncer's page on metrics explains each reason.

  - alert: PodsyncerOldDebugContainer
    expr: max by (job, namespace) (podsyncer_oldest_debug_container_age_seconds) > 24 * 3600
    labels: {severity: warning}
    annotations:
      summary: A debug container in {{ $labels.namespace }}/{{ $labels.job }} has run for over a day
      description: It still holds whatever it inherited. podsyncer pods --debugging lists it.
