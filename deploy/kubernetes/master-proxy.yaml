# The Service that follows the master. A Service picks pods by readiness, which replicas need too,
# for rolling restarts and the disruption budget. So HAProxy stands between, and asks for /master.
apiVersion: v1
kind: Service
metadata: {name: txrocket-broker-a-master}
spec:
  selector: {app.kubernetes.io/name: txrocket-broker-a-proxy}
  ports: [{name: remoting, port: 10911}, {name: grpc, port: 8081}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: txrocket-broker-a-proxy}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: txrocket-broker-a-proxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: txrocket-broker-a-proxy}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        runAsGroup: 99
        fsGroup: 99
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: txrocket-broker-a-proxy}
      containers:
        - name: haproxy
          image: haproxy:2.6
          command: [haproxy, -W, -db, -f, /etc/haproxy/haproxy.cfg]
          ports:
            - {name: remoting, containerPort: 10911}
            - {name: grpc, containerPort: 8081}
            - {name: probe, containerPort: 8404}
          readinessProbe:
            httpGet: {path: /ready, port: probe}
            periodSeconds: 2
          resources:
            requests: {cpu: 200m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: conf, mountPath: /etc/haproxy}]
      volumes:
        - name: conf
          configMap: {name: txrocket-broker-a-proxy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: txrocket-broker-a-proxy}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: txrocket-broker-a-proxy}
