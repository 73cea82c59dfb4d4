# It holds one small value for each replica set.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: txrocket-etcd}
spec:
  replicas: 3
  serviceName: txrocket-etcd
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: txrocket-etcd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: txrocket-etcd}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: txrocket-etcd}
      containers:
        - name: etcd
          image: quay.io/coreos/etcd:v3.5.21
          command:
            - etcd
            - --name=$(POD)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --advertise-client-urls=http://$(POD).txrocket-etcd:2379
            - --initial-advertise-peer-urls=http://$(POD).txrocket-etcd:2380
            - --initial-cluster=txrocket-etcd-0=http://txrocket-etcd-0.txrocket-etcd:2380,txrocket-etcd-1=http://txrocket-etcd-1.txrocket-etcd:2380,txrocket-etcd-2=http://txrocket-etcd-2.txrocket-etcd:2380
            - --auto-compaction-retention=1h
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
          readinessProbe:
            httpGet: {path: /health, port: client}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /var/lib/etcd}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: txrocket-etcd}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: txrocket-etcd}
---
apiVersion: v1
kind: Service
metadata: {name: txrocket-etcd}
spec:
  selector: {app.kubernetes.io/name: txrocket-etcd}
  clusterIP: None
  publishNotReadyAddresses: true
  ports: [{name: client, port: 2379}, {name: peer, port: 2380}]
