{{- $modes := include "gpugate.modes" . | fromJsonArray }}
{{- /* A repair's Job is privileged, so this policy would protect nothing in the mode `repair`. */}}
{{- if and .Values.agent.admissionPolicy (not (has "repair" $modes)) }}
{{- $paths := list }}
{{- $customSecurityContext := false }}
{{- range .Values.injection.custom }}
{{- $customSecurityContext = or $customSecurityContext (hasKey .container "securityContext") }}
{{- range .volumes }}
{{- with .hostPath }}{{ $paths = append $paths .path }}{{ end }}
{{- end }}
{{- end }}
# gpugate's namespace allows privileged pods, because the agent needs that.
# This policy keeps the controller from creating a privileged pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-controller
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:gpugate-controller"
  validations:
    - message: the controller's pods must use the default ServiceAccount, and may not use the node's namespaces or files
      reason: Forbidden
      expression: >-
        object.spec.?serviceAccountName.orValue("default") == "default" &&
        !object.spec.?hostPID.orValue(false) && !object.spec.?hostNetwork.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) &&
        object.spec.?volumes.orValue([]).all(volume, !has(volume.hostPath) || volume.hostPath.path in {{ toJson $paths }})
    {{- if not $customSecurityContext }}
    - message: the controller's pods may not be privileged
      reason: Forbidden
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(container,
          !container.?securityContext.?privileged.orValue(false) &&
          container.?securityContext.?capabilities.?add.orValue([]).all(name, name in ["IPC_LOCK", "NET_ADMIN", "NET_RAW"]))
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-controller
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
spec:
  policyName: gpugate-controller
  validationActions: [Deny]
{{- end }}
