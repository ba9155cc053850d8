# This role lets the controller count the GPUs that DRA offers, and the GPUs that pods have claimed.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-controller-capacity
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate-controller-capacity
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-controller-capacity}
subjects: [{kind: ServiceAccount, name: gpugate-controller, namespace: {{ quote .Release.Namespace }}}]
