# One elected replica set.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: txrocket-broker-a}
spec:
  replicas: 3
  serviceName: txrocket-broker-a
  # No member is ready alone, so none may wait for another to be.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: txrocket-broker-a}
  template:
    metadata:
      labels: {app.kubernetes.io/name: txrocket-broker-a}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "5557"}
    spec:
      # A master hands its role over, and then passes sends on for up to 35 s.
      terminationGracePeriodSeconds: 60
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
            matchLabels: {app.kubernetes.io/name: txrocket-broker-a}
      containers:
        - name: broker
          image: txrocket
          command: [twistd, -n, rocket-broker, -c, /etc/txrocket/broker.conf]
          env:
            - name: TXROCKET_BROKER_IP1
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: TXROCKET_MASTER_ADDRESS
              value: txrocket-broker-a-master.$(NAMESPACE).svc:10911
            - name: TXROCKET_GRPC_ADDRESS
              value: txrocket-broker-a-master.$(NAMESPACE).svc:8081
          ports:
            - {name: remoting, containerPort: 10911}
            - {name: grpc, containerPort: 8081}
            - {name: metrics, containerPort: 5557}
          # It answers nothing while it recovers its store, for which this allows an hour.
          startupProbe:
            httpGet: {path: /live, port: metrics}
            periodSeconds: 2
            failureThreshold: 1800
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
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/txrocket}
            - {name: conf, mountPath: /etc/txrocket}
      volumes:
        - name: conf
          configMap: {name: txrocket-broker-a}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: txrocket-broker-a}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: txrocket-broker-a}
---
apiVersion: v1
kind: Service
metadata: {name: txrocket-broker-a}
spec:
  selector: {app.kubernetes.io/name: txrocket-broker-a}
  clusterIP: None
  publishNotReadyAddresses: true
  ports: [{name: metrics, port: 5557}]
---
# An address for each member that outlasts its pod, for the proxy. A pod's DNS name can lag by 30 s.
apiVersion: v1
kind: Service
metadata: {name: txrocket-broker-a-0}
spec:
  selector: {statefulset.kubernetes.io/pod-name: txrocket-broker-a-0}
  publishNotReadyAddresses: true
  ports: [{name: remoting, port: 10911}, {name: grpc, port: 8081}, {name: metrics, port: 5557}]
---
apiVersion: v1
kind: Service
metadata: {name: txrocket-broker-a-1}
spec:
  selector: {statefulset.kubernetes.io/pod-name: txrocket-broker-a-1}
  publishNotReadyAddresses: true
  ports: [{name: remoting, port: 10911}, {name: grpc, port: 8081}, {name: metrics, port: 5557}]
---
apiVersion: v1
kind: Service
metadata: {name: txrocket-broker-a-2}
spec:
  selector: {statefulset.kubernetes.io/pod-name: txrocket-broker-a-2}
  publishNotReadyAddresses: true
  ports: [{name: remoting, port: 10911}, {name: grpc, port: 8081}, {name: metrics, port: 5557}]
