apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [etcd.yaml, namesrv.yaml, broker.yaml, master-proxy.yaml]

# A changed file gets a new name, and so restarts its pods one at a time.
configMapGenerator:
  - {name: txrocket-broker-a, files: [broker.conf]}
  - {name: txrocket-broker-a-proxy, files: [haproxy.cfg]}

labels:
  - pairs: {app.kubernetes.io/part-of: txrocket}
    includeTemplates: true
