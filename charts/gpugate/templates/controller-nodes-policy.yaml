{{- if .Values.agent.admissionPolicy }}
{{- $labels := prepend .Values.repair.reset.pauseLabels "nvidia.com/gpu-driver-upgrade.skip" }}
{{- range include "gpugate.repairMethods" (list .Values "mark") | fromJsonArray }}
{{- with index . 1 }}{{ if eq (.kind | default "label") "label" }}{{ $labels = append $labels .key }}{{ end }}{{ end }}
{{- end }}
{{- $finalizers := list }}
{{- range include "gpugate.repairMethods" (list .Values "deleteNode") | fromJsonArray }}
{{- $finalizers = append $finalizers (index . 1).finalizer }}
{{- end }}
# This policy limits which labels the controller may change, and which Nodes it may delete. A label can make a
# platform reboot or replace a machine, and RBAC cannot limit a patch to certain labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-controller-nodes
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:gpugate-controller"
  variables:
    - name: before
      expression: oldObject.metadata.?labels.orValue({})
    - name: after
      expression: 'request.operation == "DELETE" ? variables.before : object.metadata.?labels.orValue({})'
    - name: changed
      expression: >-
        variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key]) +
        variables.before.filter(key, !(key in variables.after))
  validations:
    - message: the controller may change only gpugate's own labels and the labels named in the chart's values
      reason: Forbidden
      expression: >-
        variables.changed.all(key, key.startsWith("gpugate.io/") || key in {{ toJson (uniq $labels) }})
    # Otherwise the controller could add the finalizer that the next rule asks for.
    - message: the controller may not change a Node's finalizers
      reason: Forbidden
      expression: >-
        request.operation == "DELETE" ||
        object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])
    - message: the controller may delete only a held Node that has a finalizer named in the chart's values
      reason: Forbidden
      expression: >-
        request.operation != "DELETE" || ("gpugate.io/held" in variables.before &&
        oldObject.metadata.?finalizers.orValue([]).exists(name, name in {{ toJson (uniq $finalizers) }}))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-controller-nodes
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
spec:
  policyName: gpugate-controller-nodes
  validationActions: [Deny]
{{- end }}
