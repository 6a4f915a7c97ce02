---
# What validation in pods needs. Apply it with `kubectl apply --namespace NAMESPACE --filename rbac.yml`, and bind the
# Role to a user or a service account. The built-in role `edit` has the same rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: railyard
rules:
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [create, delete, get, list, watch]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # The probes get copies of the ConfigMaps in the job's file.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  # One Job owns a run's pods, and its deadline is their lease.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, get, list, patch, watch]
  # Optional: a fix can then name the namespace's secondary networks.
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [list]
