# For `promtool test rules`. Each alert must fire for what is called bad, and for nothing else.
rule_files: [alerts.yml]
tests:
  - name: BrokerUnreachable
    interval: 1m
    input_series:
      - {series: 'rocketmq_broker_up{broker="bad",brokerIP="a:1"}', values: 0x20}
      - {series: 'rocketmq_broker_up{broker="good",brokerIP="a:1"}', values: 1x20}
    promql_expr_test:
      - expr: count by (broker) (ALERTS{alertname="BrokerUnreachable", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{broker="bad"}', value: 1}]
  - name: BrokerGone
    interval: 1m
    input_series:
      - {series: 'rocketmq_broker_up{broker="bad",brokerIP="a:1"}', values: 1x4 stale}
      - {series: 'rocketmq_broker_up{broker="good",brokerIP="a:1"}', values: 1x20}
    promql_expr_test:
      - expr: count by (broker) (ALERTS{alertname="BrokerGone", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{broker="bad"}', value: 1}]
  - name: NoServingMaster
    interval: 1m
    input_series:
      - {series: 'rocketmq_replicaset_serving{broker="bad"}', values: 0x20}
      - {series: 'rocketmq_replicaset_serving{broker="good"}', values: 1x20}
    promql_expr_test:
      - expr: count by (broker) (ALERTS{alertname="NoServingMaster", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{broker="bad"}', value: 1}]
  - name: TwoMasters
    interval: 1m
    input_series:
      - {series: 'rocketmq_replicaset_rival_masters{broker="bad"}', values: 1x20}
      - {series: 'rocketmq_replicaset_rival_masters{broker="good"}', values: 0x20}
    promql_expr_test:
      - expr: count by (broker) (ALERTS{alertname="TwoMasters", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{broker="bad"}', value: 1}]
  - name: DiskNearWatermark
    interval: 1m
    input_series:
      - {series: 'rocketmq_brokeruntime_commitlog_disk_ratio{brokerIP="bad"}', values: 0.82x20}
      - {series: 'rocketmq_brokeruntime_commitlog_disk_ratio{brokerIP="good"}', values: 0.7x20}
    promql_expr_test:
      - expr: count by (brokerIP) (ALERTS{alertname="DiskNearWatermark", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{brokerIP="bad"}', value: 1}]
  - name: GroupFallingBehind
    interval: 1m
    input_series:
      - {series: 'rocketmq_group_get_latency_by_storetime{group="bad",topic="Orders"}', values: 700000x20}
      - {series: 'rocketmq_group_get_latency_by_storetime{group="good",topic="Orders"}', values: 500000x20}
    promql_expr_test:
      - expr: count by (group) (ALERTS{alertname="GroupFallingBehind", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{group="bad"}', value: 1}]
  - name: BacklogWithoutConsumers
    interval: 1m
    input_series:
      - {series: 'rocketmq_group_diff{group="bad",topic="Orders",countOfOnlineConsumers="0"}', values: 5x20}
      - {series: 'rocketmq_group_diff{group="good",topic="Orders",countOfOnlineConsumers="1"}', values: 5x20}
    promql_expr_test:
      - expr: count by (group) (ALERTS{alertname="BacklogWithoutConsumers", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{group="bad"}', value: 1}]
  - name: DeadLetters
    interval: 1m
    input_series:
      - {series: 'rocketmq_group_dlqdiff{group="bad"}', values: 1x20}
      - {series: 'rocketmq_group_dlqdiff{group="good"}', values: 0x20}
    promql_expr_test:
      - expr: count by (group) (ALERTS{alertname="DeadLetters", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{group="bad"}', value: 1}]
  - name: ServerDown
    interval: 1m
    input_series:
      - {series: 'up{instance="bad"}', values: 1x4 0x15}
      - {series: 'up{instance="good"}', values: 1x20}
      - {series: 'txrocket_healthy{instance="bad"}', values: 1x4 stale}
      - {series: 'txrocket_healthy{instance="good"}', values: 1x20}
      - {series: 'up{instance="not-ours"}', values: 0x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ServerDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - name: ServerNotReady
    interval: 1m
    input_series:
      - {series: 'txrocket_ready{instance="bad"}', values: 0x20}
      - {series: 'txrocket_ready{instance="good"}', values: 1x17 0x3}
      - {series: 'txrocket_healthy{instance="bad"}', values: 1x20}
      - {series: 'txrocket_healthy{instance="good"}', values: 1x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ServerNotReady", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - name: SendsRefused
    interval: 1m
    input_series:
      - {series: 'txrocket_failed_sends_total{instance="bad"}', values: 0+120x20}
      - {series: 'txrocket_failed_sends_total{instance="good"}', values: 0+30x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SendsRefused", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - name: ServerUnhealthy
    interval: 1m
    input_series:
      - {series: 'txrocket_healthy{instance="bad"}', values: 0x20}
      - {series: 'txrocket_healthy{instance="good"}', values: 1x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ServerUnhealthy", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - name: SlowDisk
    interval: 1m
    input_series:
      - {series: 'txrocket_fsync_seconds_bucket{instance="bad",le="0.01"}', values: 0x20}
      - {series: 'txrocket_fsync_seconds_bucket{instance="bad",le="1"}', values: 0+600x20}
      - {series: 'txrocket_fsync_seconds_bucket{instance="bad",le="+Inf"}', values: 0+600x20}
      - {series: 'txrocket_fsync_seconds_bucket{instance="good",le="0.01"}', values: 0+600x20}
      - {series: 'txrocket_fsync_seconds_bucket{instance="good",le="1"}', values: 0+600x20}
      - {series: 'txrocket_fsync_seconds_bucket{instance="good",le="+Inf"}', values: 0+600x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="SlowDisk", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - name: ServerOverloaded
    interval: 1m
    input_series:
      - {series: 'txrocket_reactor_lag_seconds_bucket{instance="bad",le="0.01"}', values: 0x20}
      - {series: 'txrocket_reactor_lag_seconds_bucket{instance="bad",le="1"}', values: 0+600x20}
      - {series: 'txrocket_reactor_lag_seconds_bucket{instance="bad",le="+Inf"}', values: 0+600x20}
      - {series: 'txrocket_reactor_lag_seconds_bucket{instance="good",le="0.01"}', values: 0+600x20}
      - {series: 'txrocket_reactor_lag_seconds_bucket{instance="good",le="1"}', values: 0+600x20}
      - {series: 'txrocket_reactor_lag_seconds_bucket{instance="good",le="+Inf"}', values: 0+600x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ServerOverloaded", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - name: SlaveBehind
    interval: 1m
    input_series:
      - {series: 'txrocket_replica_lag_bytes{slave="bad"}', values: 70000000x20}
      - {series: 'txrocket_replica_lag_bytes{slave="good"}', values: 60000000x20}
    promql_expr_test:
      - expr: count by (slave) (ALERTS{alertname="SlaveBehind", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{slave="bad"}', value: 1}]
  - name: ReplicaOutOfSync
    interval: 1m
    input_series:
      - {series: 'txrocket_in_sync{instance="bad"}', values: 0x20}
      - {series: 'txrocket_in_sync{instance="good"}', values: 1x17 0x3}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="ReplicaOutOfSync", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - name: NoReplicaToSpare
    interval: 1m
    input_series:
      - {series: 'txrocket_in_sync_replicas{instance="bad"}', values: 2x20}
      - {series: 'txrocket_in_sync_replicas{instance="good"}', values: 3x20}
      - {series: 'txrocket_min_in_sync_replicas{instance="bad"}', values: 2x20}
      - {series: 'txrocket_min_in_sync_replicas{instance="good"}', values: 2x20}
      - {series: 'txrocket_master{instance="bad"}', values: 1x20}
      - {series: 'txrocket_master{instance="good"}', values: 1x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="NoReplicaToSpare", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - name: EtcdUnreachable
    interval: 1m
    input_series:
      - {series: 'txrocket_etcd_up{instance="bad"}', values: 0x20}
      - {series: 'txrocket_etcd_up{instance="good"}', values: 1x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="EtcdUnreachable", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - name: FrequentElections
    interval: 1m
    input_series:
      - {series: 'txrocket_elections_total{instance="bad"}', values: 0+1x20}
      - {series: 'txrocket_elections_total{instance="good"}', values: 0x10 3x10}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="FrequentElections", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
  - name: CommitsLagging
    interval: 1m
    input_series:
      - {series: 'txrocket_uncommitted_bytes{instance="bad"}', values: 70000000x20}
      - {series: 'txrocket_uncommitted_bytes{instance="good"}', values: 1000x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="CommitsLagging", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{instance="bad"}', value: 1}]
