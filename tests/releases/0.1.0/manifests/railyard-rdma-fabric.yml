# railyard device_plugins, format 1. Changes are overwritten.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: railyard-rdma-fabric
  namespace: kube-system
  labels:
    app.kubernetes.io/name: railyard-rdma-fabric
    railyard.fabric/device-plugin: rdma
data:
  gpu1.json: '{"periodicUpdateInterval": 60, "configList": [{"resourcePrefix": "rdma", "resourceName": "fabric", "rdmaHcaMax": 256, "selectors": {"ifNames": ["ens0", "ens1"]}}]}'
  gpu2.json: '{"periodicUpdateInterval": 60, "configList": [{"resourcePrefix": "rdma", "resourceName": "fabric", "rdmaHcaMax": 256, "selectors": {"ifNames": ["ens0", "ens1"]}}]}'
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: railyard-rdma-fabric
  namespace: kube-system
  labels:
    app.kubernetes.io/name: railyard-rdma-fabric
    railyard.fabric/device-plugin: rdma
  annotations:
    railyard.fabric/format: '1'
    railyard.fabric/hosts: '{"gpu1": "gpu1", "gpu2": "gpu2"}'
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: railyard-rdma-fabric
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: railyard-rdma-fabric
        railyard.fabric/device-plugin: rdma
      annotations:
        railyard.fabric/revision: 5673b996a87e9eb4
    spec:
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      tolerations:
      - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchFields:
              - key: metadata.name
                operator: In
                values:
                - gpu1
            - matchFields:
              - key: metadata.name
                operator: In
                values:
                - gpu2
      containers:
      - name: plugin
        image: ghcr.io/mellanox/k8s-rdma-shared-dev-plugin:v1.5.3
        env:
        - name: RAILYARD_NODE
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: device-plugins
          mountPath: /var/lib/kubelet/device-plugins
        - name: plugins-registry
          mountPath: /var/lib/kubelet/plugins_registry
        - name: dev
          mountPath: /dev
        - name: config
          mountPath: /config
          readOnly: true
        command:
        - /bin/k8s-rdma-shared-dp
        - --config-file=/config/$(RAILYARD_NODE).json
        securityContext:
          privileged: true
      volumes:
      - name: device-plugins
        hostPath:
          path: /var/lib/kubelet/device-plugins
      - name: plugins-registry
        hostPath:
          path: /var/lib/kubelet/plugins_registry
      - name: dev
        hostPath:
          path: /dev
      - name: config
        configMap:
          name: railyard-rdma-fabric
      hostNetwork: true
