apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpugate.metadata" (list . "controller") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-controller
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
{{- $drains := has .Values.mode (list "drain" "repair") }}
{{- $repairs := eq .Values.mode "repair" }}
{{- range .Values.pools }}
{{- $drains = or $drains (has (.mode | default "") (list "drain" "repair")) }}
{{- $repairs = or $repairs (eq (.mode | default "") "repair") }}
{{- end }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [gpugate.io], resources: [gpunodes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  # To find a pod's top-level owner, which gets the Event.
  - {apiGroups: [apps], resources: [replicasets, deployments, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  {{- if and $drains .Values.drain.forceDelete }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate-controller
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-controller}
subjects: [{kind: ServiceAccount, name: gpugate-controller, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpugate.metadata" (list . "controller") | nindent 2 }}
rules:
  # RBAC cannot confine `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpugate-controller], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpugate-state], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, delete{{ if $repairs }}, create{{ end }}]}
  # For `gpugate retire`, which stops the controller before it lifts the holds.
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [gpugate-controller], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpugate.metadata" (list . "controller") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate-controller}
subjects: [{kind: ServiceAccount, name: gpugate-controller, namespace: {{ quote .Release.Namespace }}}]
{{- range $rung := list "reboot" "replace" }}
{{- with (get $.Values.repair $rung).template }}
{{- if .kind }}
{{- $group := first (splitList "/" .apiVersion) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpugate-{{ $rung }}
  namespace: {{ quote .namespace }}
  labels:
    {{- include "gpugate.labels" (list $ "controller") | nindent 4 }}
rules:
  - apiGroups: [{{ quote $group }}]
    resources: [{{ lower .kind }}s]
    resourceNames: [{{ quote .name }}]
    verbs: [get]
  - apiGroups: [{{ quote $group }}]
    resources: [{{ .plural | default (printf "%ss" (trimSuffix "Template" .kind | lower)) | quote }}]
    verbs: [list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpugate-{{ $rung }}
  namespace: {{ quote .namespace }}
  labels:
    {{- include "gpugate.labels" (list $ "controller") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate-{{ $rung }}}
subjects: [{kind: ServiceAccount, name: gpugate-controller, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
{{- end }}
{{- end }}
