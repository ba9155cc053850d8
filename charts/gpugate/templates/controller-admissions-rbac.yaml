# These roles let the controller count the pods that were admitted without checks, and suspend and resume a check.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-controller-admissions
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
rules:
  # The controller reads earlier Events, so that it counts each pod only once.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate-controller-admissions
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-controller-admissions}
subjects:
  - {kind: ServiceAccount, name: gpugate-controller, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpugate.metadata" (list . "controller-admissions") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpugate-suspensions]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpugate.metadata" (list . "controller-admissions") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate-controller-admissions}
subjects:
  - {kind: ServiceAccount, name: gpugate-controller, namespace: {{ .Release.Namespace }}}
