# railyard device_plugins, format 1. Changes are overwritten.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: railyard-gpu-fabric
  namespace: kube-system
  labels:
    app.kubernetes.io/name: railyard-gpu-fabric
    railyard.fabric/device-plugin: gpu
  annotations:
    railyard.fabric/format: '1'
    railyard.fabric/hosts: '{"gpu1": "gpu1", "gpu2": "gpu2"}'
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: railyard-gpu-fabric
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: railyard-gpu-fabric
        railyard.fabric/device-plugin: gpu
      annotations:
        railyard.fabric/revision: 1f4babdc3065f971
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
        image: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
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
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
      volumes:
      - name: device-plugins
        hostPath:
          path: /var/lib/kubelet/device-plugins
