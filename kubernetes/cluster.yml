---
# Optional objects for validation in pods, which an administrator creates once for the cluster.
# With this class a probe pod never evicts another, and any ordinary pod may take its place.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: railyard-probe
value: -1
preemptionPolicy: Never
description: Railyard's probe pods
---
# With this role, findings say what a node offers, and a node that has lost a GPU is told from a busy one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: railyard-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
