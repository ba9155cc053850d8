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
{{- $modes := include "gpugate.modes" . | fromJsonArray }}
{{- $repairs := has "repair" $modes }}
{{- $drains := or $repairs (has "drain" $modes) }}
# In every mode, the controller may patch nodes and delete its own pods and repairs. It must be able to undo
# what it did in a higher mode.
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [gpugate.io], resources: [gpunodes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [gpugate.io], resources: [gpuhistories], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [gpugate.io], resources: [gpumaintenances, gpurequests], verbs: [get, list, watch, delete]}
  - {apiGroups: [gpugate.io], resources: [gpumaintenances/status, gpurequests/status], verbs: [patch]}
  # A hold or a window that an earlier release stored in a GpuNode becomes a GpuMaintenance.
  - {apiGroups: [gpugate.io], resources: [gpumaintenances], verbs: [create]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if without $modes "observe" }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Before the controller sets a replica's label gpugate.io/serving to "false", it reads what else selects by that label.
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- end }}
  # The controller checks whether a taint would keep the GPU driver's pods away, and what its test pods need.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], resourceNames: [nvidia], verbs: [get]}
  # The controller looks up a pod's top-level owner, which gets the Event.
  - {apiGroups: [apps], resources: [replicasets, deployments, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  - {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
  {{- if and $repairs (include "gpugate.repairMethods" (list .Values "deleteNode") | fromJsonArray) }}
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  {{- end }}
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
  # RBAC cannot limit `create` to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpugate-controller], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpugate-state, gpugate-baselines], verbs: [get, list, watch, patch]}
  # The controller creates test pods, and a pod that checks whether an image can be pulled. See controller-policy.yaml.
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, delete{{ if $repairs }}, create{{ end }}]}
  # `gpugate retire` stops the controller before it lifts the holds.
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [gpugate-controller], verbs: [get, patch]}
  # It then stops the agents, so that it can remove their conditions.
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [gpugate-agent], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpugate.metadata" (list . "controller") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate-controller}
subjects: [{kind: ServiceAccount, name: gpugate-controller, namespace: {{ quote .Release.Namespace }}}]
{{- range include "gpugate.repairMethods" (list .Values "template") | fromJsonArray }}
{{- $step := index . 0 | replace "repair." "" | trimSuffix ".template" | replace "." "-" | lower }}
{{- with index . 1 }}
{{- if .kind }}
{{- $group := first (splitList "/" .apiVersion) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpugate-{{ $step }}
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
    verbs: [list, watch, delete{{ if $repairs }}, create{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpugate-{{ $step }}
  namespace: {{ quote .namespace }}
  labels:
    {{- include "gpugate.labels" (list $ "controller") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate-{{ $step }}}
subjects: [{kind: ServiceAccount, name: gpugate-controller, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
{{- end }}
{{- end }}
