{{- define "gpugate.viewerRules" -}}
- {apiGroups: [""], resources: [nodes, pods, namespaces, events], verbs: [get, list, watch]}
- {apiGroups: [gpugate.io], resources: [gpunodes, gpuhistories, gpumaintenances, gpurequests], verbs: [get, list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims, deviceclasses], verbs: [list, watch]}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [gpugate-settings, gpugate-state, gpugate-baselines, cluster-autoscaler-status]
  verbs: [get]
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpugate-controller], verbs: [get]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [apps], resources: [daemonsets, deployments], verbs: [list]}
- {apiGroups: [monitoring.coreos.com], resources: [podmonitors, prometheuses], verbs: [list]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [gpugate]
  verbs: [get]
{{- end -}}
# These roles are for people. The chart binds them to nobody.

# A viewer can run `gpugate status`, `why NODE` and `history`, and the steps of `doctor` that only read.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-viewer
  labels:
    {{- include "gpugate.labels" (list . "viewer") | nindent 4 }}
rules:
  {{- include "gpugate.viewerRules" . | nindent 2 }}
---
# An operator can also run `gpugate hold`, `release`, `verify` and `ack`. None of these commands edits a GpuNode.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-operator
  labels:
    {{- include "gpugate.labels" (list . "operator") | nindent 4 }}
rules:
  {{- include "gpugate.viewerRules" . | nindent 2 }}
  - {apiGroups: [gpugate.io], resources: [gpumaintenances], verbs: [create, update, patch, delete]}
  - {apiGroups: [gpugate.io], resources: [gpurequests], verbs: [create, delete]}
---
# This role allows `gpugate pause NODE` and `resume NODE`. RBAC cannot limit a patch to one annotation, so this
# role can edit all of a GpuNode's spec.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-node-pauser
  labels:
    {{- include "gpugate.labels" (list . "operator") | nindent 4 }}
rules:
  - {apiGroups: [gpugate.io], resources: [gpunodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpugate-state], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
