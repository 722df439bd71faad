# Run with `promtool test rules alerts.test.yaml`. Beside each tenant in trouble is one that must stay quiet.
rule_files: [alerts.yaml]
tests:
- name: a syncer is down when all its replicas are
  interval: 1m
  input_series:
  - {series: 'podsyncer_leader{job="sync", namespace="vanished"}', values: 1x4 stale}
  - {series: 'up{job="podsyncer", namespace="never"}', values: 0x20}
  - {series: 'up{job="unrelated", namespace="never"}', values: 0x20}
  - {series: 'podsyncer_leader{job="sync", namespace="failover", instance="a"}', values: 1x4 stale}
  - {series: 'podsyncer_leader{job="sync", namespace="failover", instance="b"}', values: 0x5 1x14}
  alert_rule_test:
  - {alertname: PodsyncerDown, eval_time: 4m}
  - {alertname: PodsyncerNotSyncing, eval_time: 11m}
  - alertname: PodsyncerDown
    eval_time: 11m
    exp_alerts:
    - exp_labels: {severity: critical, job: sync, namespace: vanished}
      exp_annotations:
        summary: No replica of vanished/sync answers
        description: &down Running pods go on, but none starts, and logs and exec fail. Read the syncer's log.
    - exp_labels: {severity: critical, job: podsyncer, namespace: never}
      exp_annotations: {summary: No replica of never/podsyncer answers, description: *down}

- name: a tenant may sleep for long, but not take long to wake
  interval: 1m
  input_series:
  - {series: 'podsyncer_sleep_state{job="sync", namespace="asleep", state="asleep"}', values: 1x20}
  - {series: 'podsyncer_sleep_state{job="sync", namespace="asleep", state="waking"}', values: 0x20}
  - {series: 'podsyncer_sleep_state{job="sync", namespace="stuck", state="waking"}', values: 1x20}
  alert_rule_test:
  - alertname: PodsyncerStuckBetweenStates
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: warning, job: sync, namespace: stuck, state: waking}
      exp_annotations:
        summary: stuck/sync is still waking
        description: A pod does not stop, or the control plane does not start. podsyncer doctor names the cause.

- name: exactly one replica of each tenant should lead
  interval: 1m
  input_series:
  - {series: 'podsyncer_leader{job="sync", namespace="none"}', values: 0x10}
  - {series: 'podsyncer_leader{job="sync", namespace="asleep"}', values: 0x10}
  - {series: 'podsyncer_sleep_state{job="sync", namespace="asleep", state="asleep"}', values: 1x10}
  - {series: 'podsyncer_leader{job="sync", namespace="one", instance="a"}', values: 1x10}
  - {series: 'podsyncer_leader{job="sync", namespace="one", instance="b"}', values: 0x10}
  - {series: 'podsyncer_leader{job="sync", namespace="two", instance="a"}', values: 1x10}
  - {series: 'podsyncer_leader{job="sync", namespace="two", instance="b"}', values: 1x10}
  alert_rule_test:
  - alertname: PodsyncerNotSyncing
    eval_time: 6m
    exp_alerts:
    - exp_labels: {severity: critical, job: sync, namespace: none}
      exp_annotations:
        summary: No replica of none/sync syncs
        description: None has loaded its caches or can take the Lease. /readyz names the cause.
  - alertname: PodsyncerSeveralLeaders
    eval_time: 6m
    exp_alerts:
    - exp_labels: {severity: critical, job: sync, namespace: two}
      exp_annotations:
        summary: 2 replicas of two/sync sync at once
        description: Pass --leader-elect to each, or give each tenant a job or namespace of its own.

- name: an outage counts and a refusal does not
  interval: 1m
  input_series:
  - {series: 'podsyncer_api_requests_total{job="sync", namespace="a", cluster="host", result="ok"}', values: 0+10x20}
  - series: podsyncer_api_requests_total{job="sync", namespace="a", cluster="host", result="timeout"}
    values: 0+10x20
  - {series: 'podsyncer_api_requests_total{job="sync", namespace="a", cluster="virtual", result="ok"}', values: 0+99x20}
  - series: podsyncer_api_requests_total{job="sync", namespace="b", cluster="host", result="forbidden"}
    values: 0+10x20
  alert_rule_test:
  - alertname: PodsyncerApiFailing
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, job: sync, namespace: a, cluster: host}
      exp_annotations:
        summary: The host API server fails a/sync
        description: 50% of the calls fail. Run podsyncer doctor.

- name: slowness and a backlog count when they last
  interval: 1m
  input_series:
  - {series: 'podsyncer_sync_duration_seconds_bucket{job="sync", namespace="a", le="1"}', values: 0x20}
  - {series: 'podsyncer_sync_duration_seconds_bucket{job="sync", namespace="a", le="25"}', values: 0+10x20}
  - {series: 'podsyncer_sync_duration_seconds_bucket{job="sync", namespace="a", le="+Inf"}', values: 0+10x20}
  - {series: 'podsyncer_sync_duration_seconds_bucket{job="sync", namespace="b", le="1"}', values: 0+10x20}
  - {series: 'podsyncer_sync_duration_seconds_bucket{job="sync", namespace="b", le="+Inf"}', values: 0+10x20}
  - {series: 'podsyncer_leader{job="sync", namespace="a"}', values: 1x20}
  - {series: 'podsyncer_queue_depth{job="sync", namespace="a", priority="bulk"}', values: 150x20}
  - {series: 'podsyncer_leader{job="sync", namespace="burst"}', values: 1x20}
  - {series: 'podsyncer_queue_depth{job="sync", namespace="burst", priority="bulk"}', values: 0x9 5000x10}
  - {series: 'podsyncer_leader{job="sync", namespace="standby"}', values: 0x20}
  - {series: 'podsyncer_queue_depth{job="sync", namespace="standby", priority="bulk"}', values: 150x20}
  alert_rule_test:
  - alertname: PodsyncerSlow
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, job: sync, namespace: a}
      exp_annotations:
        summary: Changes take over 10 s to cross a/sync
        description: &slow Look at both API servers' latency, --host-qps and the syncer's CPU limit.
  - alertname: PodsyncerBacklog
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, job: sync, namespace: a}
      exp_annotations: {summary: 150 objects wait in a/sync, description: *slow}

- name: only errors that need an operator count
  interval: 1m
  input_series:
  - {series: 'podsyncer_errors_total{job="sync", namespace="a", reason="missing_permission"}', values: 3x20}
  - {series: 'podsyncer_errors_total{job="sync", namespace="a", reason="contested"}', values: 0+6x20}
  - {series: 'podsyncer_errors_total{job="sync", namespace="b", reason="contested"}', values: 0 6x19}
  - {series: 'podsyncer_errors_total{job="sync", namespace="b", reason="policy"}', values: 0+6x20}
  alert_rule_test:
  - alertname: PodsyncerPermissionMissing
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: warning, job: sync, namespace: a}
      exp_annotations:
        summary: a/sync lacks 3 host permissions
        description: podsyncer doctor lists them. Add them to the Role and restart the syncer.
  - alertname: PodsyncerErrorsPersist
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, job: sync, namespace: a, reason: contested}
      exp_annotations:
        summary: "a/sync keeps failing: contested"
        description: This does not pass by itself. podsyncer's page on metrics explains each reason.

- name: a debug container is old after a day
  interval: 1m
  input_series:
  - {series: 'podsyncer_oldest_debug_container_age_seconds{job="sync", namespace="a"}', values: 86300+60x5}
  - {series: 'podsyncer_oldest_debug_container_age_seconds{job="sync", namespace="b"}', values: 3600+60x5}
  alert_rule_test:
  - alertname: PodsyncerOldDebugContainer
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: warning, job: sync, namespace: a}
      exp_annotations:
        summary: A debug container in a/sync has run for over a day
        description: It still holds whatever it inherited. podsyncer pods --debugging lists it.

- name: a dead virtual API server is critical within five minutes
  interval: 30s
  input_series:
  - {series: 'podsyncer_api_requests_total{job="sync", namespace="dead", cluster="virtual", result="ok"}', values: 9x20}
  - {series: 'podsyncer_api_requests_total{job="sync", namespace="dead", cluster="virtual", result="unreachable"}', values: 0+5x20}
  - {series: 'podsyncer_api_requests_total{job="sync", namespace="shaky", cluster="virtual", result="ok"}', values: 0+1x20}
  - {series: 'podsyncer_api_requests_total{job="sync", namespace="shaky", cluster="virtual", result="timeout"}', values: 0+5x20}
  - {series: 'up{job="virtual-apiserver-podsyncer", namespace="unscraped"}', values: 0x20}
  - {series: 'up{job="virtual-apiserver-a", namespace="half", instance="a"}', values: 0x20}
  - {series: 'up{job="virtual-apiserver-a", namespace="half", instance="b"}', values: 1x20}
  alert_rule_test:
  - {alertname: PodsyncerDown, eval_time: 9m}
  - alertname: PodsyncerVirtualApiDown
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: critical, job: sync, namespace: dead}
      exp_annotations:
        summary: The virtual API server of dead/sync does not answer
        description: &dead Running pods go on, but the tenant can change nothing. podsyncer doctor names the cause.
    - exp_labels: {severity: critical, job: virtual-apiserver-podsyncer, namespace: unscraped}
      exp_annotations:
        summary: The virtual API server of unscraped/virtual-apiserver-podsyncer does not answer
        description: *dead

- name: late renewals, failed backups and a full etcd are reported
  interval: 1m
  input_series:
  - {series: 'podsyncer_certificate_timestamp_seconds{job="sync", namespace="bad", event="renewal"}', values: 0x60}
  - {series: 'podsyncer_certificate_timestamp_seconds{job="sync", namespace="bad", event="expiry"}', values: 3600x60}
  - {series: 'podsyncer_certificate_timestamp_seconds{job="sync", namespace="good", event="renewal"}', values: 9000x60}
  - {series: 'podsyncer_certificate_timestamp_seconds{job="sync", namespace="good", event="expiry"}', values: 18000x60}
  - {series: 'podsyncer_backup_timestamp_seconds{job="sync", namespace="bad", event="scheduled"}', values: 60x60}
  - {series: 'podsyncer_backup_timestamp_seconds{job="sync", namespace="bad", event="succeeded"}', values: 0x60}
  - {series: 'podsyncer_backup_timestamp_seconds{job="sync", namespace="good", event="scheduled"}', values: 60x60}
  - {series: 'podsyncer_backup_timestamp_seconds{job="sync", namespace="good", event="succeeded"}', values: 0x5 360x55}
  - {series: 'etcd_mvcc_db_total_size_in_use_in_bytes{job="virtual-store-a", namespace="bad"}', values: 65x60}
  - {series: 'etcd_server_quota_backend_bytes{job="virtual-store-a", namespace="bad"}', values: 100x60}
  - {series: 'etcd_mvcc_db_total_size_in_use_in_bytes{job="virtual-store-a", namespace="good"}', values: 10x60}
  - {series: 'etcd_server_quota_backend_bytes{job="virtual-store-a", namespace="good"}', values: 100x60}
  alert_rule_test:
  - {alertname: PodsyncerCertificateExpiring, eval_time: 20m}
  - alertname: PodsyncerCertificateNotRenewed
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, job: sync, namespace: bad}
      exp_annotations:
        summary: A certificate of bad/sync is overdue for renewal
        description: The syncer's log says why. If it names no failure, your own CA is nearing its expiry.
  - alertname: PodsyncerCertificateExpiring
    eval_time: 35m
    exp_alerts:
    - exp_labels: {severity: critical, job: sync, namespace: bad}
      exp_annotations:
        summary: A certificate of bad/sync is about to expire
        description: The virtual API server stops working when it does. podsyncer doctor shows the date.
  - {alertname: PodsyncerBackupFailed, eval_time: 40m}
  - alertname: PodsyncerBackupFailed
    eval_time: 55m
    exp_alerts:
    - exp_labels: {severity: warning, job: sync, namespace: bad}
      exp_annotations: {summary: The latest backup of bad/sync failed, description: Read the log of its Job's pod.}
  - alertname: PodsyncerStoreNearlyFull
    eval_time: 35m
    exp_alerts:
    - exp_labels: {severity: warning, job: virtual-store-a, namespace: bad}
      exp_annotations:
        summary: The etcd of bad/virtual-store-a is nearly full
        description: When it is full, the virtual cluster takes no more writes. Delete objects, or raise the control plane's memory limits.
