apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpugate.metadata" (list . "agent") | nindent 2 }}
---
# RBAC cannot limit an agent to its own node, so agent-policy.yaml does that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-agent
  labels:
    {{- include "gpugate.labels" (list . "agent") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # The kubelet lists a pod's devices only under the pod's name, and a later pod may reuse that name.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [gpugate.io], resources: [gpunodes], verbs: [list, watch]}
  - {apiGroups: [gpugate.io], resources: [gpunodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate-agent
  labels:
    {{- include "gpugate.labels" (list . "agent") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-agent}
subjects:
  - {kind: ServiceAccount, name: gpugate-agent, namespace: {{ quote .Release.Namespace }}}
