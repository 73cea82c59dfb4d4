# Three brokers that elect their master, with etcd, two name servers and the console:
#   CONSOLE_PASSWORD=... docker compose -f deploy/compose.replicas.yaml up --wait
# Clients join the network txrocket-replicas_default, with NAMESRV_ADDR=namesrv-1:9876;namesrv-2:9876.
name: txrocket-replicas

x-etcd: &etcd
  image: quay.io/coreos/etcd:v3.5.21
  restart: unless-stopped
  command: [etcd]

x-etcd-environment: &etcd-environment
  ETCD_DATA_DIR: /var/lib/etcd/data
  ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
  ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
  ETCD_INITIAL_CLUSTER: etcd-1=http://etcd-1:2380,etcd-2=http://etcd-2:2380,etcd-3=http://etcd-3:2380
  ETCD_AUTO_COMPACTION_RETENTION: 1h

x-txrocket: &txrocket
  image: txrocket
  pull_policy: never # the console's service builds it
  restart: unless-stopped

x-namesrv: &namesrv
  <<: *txrocket
  command: [twistd, -n, rocket-namesrv]

x-broker: &broker
  <<: *txrocket
  command: [twistd, -n, rocket-broker]
  # A master hands its role over, and then passes sends on for up to 35 s.
  stop_grace_period: 60s
  # So that they are stopped after the brokers.
  depends_on: [etcd-1, etcd-2, etcd-3, namesrv-1, namesrv-2]

x-broker-environment: &broker-environment
  TXROCKET_BROKER_NAME: broker-a
  TXROCKET_NAMESRV_ADDR: namesrv-1:9876;namesrv-2:9876
  TXROCKET_ETCD_ENDPOINTS: http://etcd-1:2379;http://etcd-2:2379;http://etcd-3:2379
  TXROCKET_MIN_IN_SYNC_REPLICAS: "2"
  TXROCKET_GRPC_SERVER_PORT: "8081"

services:
  etcd-1:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-1
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-1:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-1:2380
    volumes: ["etcd-1:/var/lib/etcd"]
  etcd-2:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-2
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-2:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-2:2380
    volumes: ["etcd-2:/var/lib/etcd"]
  etcd-3:
    <<: *etcd
    environment:
      <<: *etcd-environment
      ETCD_NAME: etcd-3
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd-3:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS: http://etcd-3:2380
    volumes: ["etcd-3:/var/lib/etcd"]

  namesrv-1:
    <<: *namesrv
    volumes: ["namesrv-1:/var/lib/txrocket"]
  namesrv-2:
    <<: *namesrv
    volumes: ["namesrv-2:/var/lib/txrocket"]

  member-1:
    <<: *broker
    environment: {<<: *broker-environment, TXROCKET_BROKER_IP1: member-1}
    volumes: ["member-1:/var/lib/txrocket"]
  member-2:
    <<: *broker
    environment: {<<: *broker-environment, TXROCKET_BROKER_IP1: member-2}
    volumes: ["member-2:/var/lib/txrocket"]
  member-3:
    <<: *broker
    environment: {<<: *broker-environment, TXROCKET_BROKER_IP1: member-3}
    volumes: ["member-3:/var/lib/txrocket"]

  console:
    <<: *txrocket
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [txrocket, console, --bind, 0.0.0.0]
    environment:
      NAMESRV_ADDR: namesrv-1:9876;namesrv-2:9876
      TXROCKET_CONSOLE_PASSWORD_FILE: /run/secrets/console-password
    secrets: [console-password]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8080))"]
    ports: ["127.0.0.1:8080:8080"]

secrets:
  console-password: {environment: CONSOLE_PASSWORD}

volumes:
  etcd-1:
  etcd-2:
  etcd-3:
  namesrv-1:
  namesrv-2:
  member-1:
  member-2:
  member-3:
