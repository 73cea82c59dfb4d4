# Prometheus rules. The first group needs the console's /metrics, and the second each metricsPort.
groups:
  - name: rocketmq-cluster
    rules:
      - alert: BrokerUnreachable
        expr: rocketmq_broker_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.broker }} at {{ $labels.brokerIP }} is missing or does not answer."
      - alert: BrokerGone
        expr: max_over_time(rocketmq_broker_up[1h]) unless rocketmq_broker_up
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.broker }} at {{ $labels.brokerIP }} has left the name server."
      - alert: NoServingMaster
        expr: rocketmq_replicaset_serving == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.broker }} takes no sends; `txrocket replicas` says why."
      - alert: TwoMasters
        expr: rocketmq_replicaset_rival_masters > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Two brokers run as the master of {{ $labels.broker }}."
      - alert: DiskNearWatermark
        expr: rocketmq_brokeruntime_commitlog_disk_ratio > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.brokerIP }} deletes unread messages above 85 % by default."
      - alert: GroupFallingBehind
        expr: max by (group, topic) (rocketmq_group_get_latency_by_storetime) > 10 * 60 * 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message in {{ $labels.topic }} has waited ten minutes for {{ $labels.group }}."
      - alert: BacklogWithoutConsumers
        expr: rocketmq_group_diff{countOfOnlineConsumers="0"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} has a backlog in {{ $labels.topic }} and no member."
      - alert: DeadLetters
        expr: rocketmq_group_dlqdiff > 0
        labels: {severity: warning}
        annotations:
          summary: "See `txrocket dlq list {{ $labels.group }}`."
  - name: txrocket-servers
    rules:
      - alert: ServerDown
        expr: up == 0 and on (job, instance) last_over_time(txrocket_healthy[1h])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: ServerNotReady
        expr: txrocket_ready == 0 and txrocket_healthy == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "/ready on {{ $labels.instance }} says why."
      - alert: SendsRefused
        expr: rate(txrocket_failed_sends_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses more than one send a second."
      - alert: ServerUnhealthy
        expr: txrocket_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "/health on {{ $labels.instance }} says why."
      - alert: SlowDisk
        expr: histogram_quantile(0.99, rate(txrocket_fsync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take over 100 ms."
      - alert: ServerOverloaded
        expr: histogram_quantile(0.99, rate(txrocket_reactor_lag_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used up its core; add a broker."
      - alert: SlaveBehind
        expr: txrocket_replica_lag_bytes > 64 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The slave at {{ $labels.slave }} is over 64 MiB behind."
      - alert: ReplicaOutOfSync
        expr: txrocket_in_sync == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be elected; `txrocket replicas` says why."
      - alert: NoReplicaToSpare
        expr: txrocket_in_sync_replicas <= txrocket_min_in_sync_replicas and txrocket_master == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "One more failure in the set of {{ $labels.instance }} stops its sends."
      - alert: EtcdUnreachable
        expr: txrocket_etcd_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use etcd, so a member's failure stops sends."
      - alert: FrequentElections
        expr: increase(txrocket_elections_total[15m]) > 4
        labels: {severity: warning}
        annotations:
          summary: "The set of {{ $labels.instance }} keeps changing its master."
      - alert: CommitsLagging
        expr: txrocket_uncommitted_bytes > 64 * 1024 * 1024
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds over 64 MiB that no consumer may read yet."
