apiVersion: apps/v1
kind: StatefulSet
metadata: {name: txrocket-namesrv}
spec:
  replicas: 2
  serviceName: txrocket-namesrv
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: txrocket-namesrv}
  template:
    metadata:
      labels: {app.kubernetes.io/name: txrocket-namesrv}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "5557"}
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
            matchLabels: {app.kubernetes.io/name: txrocket-namesrv}
      containers:
        - name: namesrv
          image: txrocket
          command: [twistd, -n, rocket-namesrv]
          env: [{name: TXROCKET_LOG_FORMAT, value: json}]
          ports:
            - {name: remoting, containerPort: 9876}
            - {name: metrics, containerPort: 5557}
          startupProbe:
            httpGet: {path: /live, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /live, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /var/lib/txrocket}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: txrocket-namesrv}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: txrocket-namesrv}
---
# For clients. It leaves out a name server that brokers have not had time to register with.
apiVersion: v1
kind: Service
metadata: {name: txrocket-namesrv}
spec:
  selector: {app.kubernetes.io/name: txrocket-namesrv}
  ports: [{name: remoting, port: 9876}]
---
# Brokers and admin commands must reach every name server, ready or not.
apiVersion: v1
kind: Service
metadata: {name: txrocket-namesrv-0}
spec:
  selector: {statefulset.kubernetes.io/pod-name: txrocket-namesrv-0}
  publishNotReadyAddresses: true
  ports: [{name: remoting, port: 9876}]
---
apiVersion: v1
kind: Service
metadata: {name: txrocket-namesrv-1}
spec:
  selector: {statefulset.kubernetes.io/pod-name: txrocket-namesrv-1}
  publishNotReadyAddresses: true
  ports: [{name: remoting, port: 9876}]
