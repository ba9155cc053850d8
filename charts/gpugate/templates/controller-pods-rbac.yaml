# This role lets the controller tell a pod about a fault, a coming drain, a runner that is still starting, and the
# pod's partners in a gang. The policy below limits what it may change.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-controller-pods
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate-controller-pods
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-controller-pods}
subjects: [{kind: ServiceAccount, name: gpugate-controller, namespace: {{ quote .Release.Namespace }}}]
{{- if .Values.agent.admissionPolicy }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-controller-pods
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:gpugate-controller"
  variables:
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
    - {name: labelsBefore, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: labelsAfter, expression: "object.metadata.?labels.orValue({})"}
    - {name: old, expression: dyn(oldObject.status)}
    - {name: new, expression: dyn(object.status)}
    - {name: own, expression: '["gpugate.io/HardwareFault", "gpugate.io/PeerDisruption"]'}
  validations:
    - message: the controller may change nothing of a pod but gpugate's own condition and annotations
      reason: Forbidden
      expression: >-
        [variables.old, variables.new].all(status, status.all(key,
          key == "conditions" || variables.old[?key] == variables.new[?key])) &&
        variables.old.?conditions.orValue([]).filter(condition, !(condition.type in variables.own)) ==
        variables.new.?conditions.orValue([]).filter(condition, !(condition.type in variables.own)) &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        variables.before.all(key, key in variables.after || key == "gpugate.io/serving-status") &&
        variables.after.all(key, key in ["gpugate.io/peers", "gpugate.io/notice", "gpugate.io/runner-expected-until",
          "gpugate.io/exit-review", "gpugate.io/waits-for-held-nodes", "gpugate.io/serving-status",
          "gpugate.io/replica-left"] ||
          variables.before[?key] == variables.after[?key])
    - message: >-
        the controller may change nothing of a pod's labels but gpugate.io/serving, from "true" to "false" and back
      reason: Forbidden
      expression: >-
        size(variables.labelsBefore) == size(variables.labelsAfter) &&
        variables.labelsBefore.all(key, key in variables.labelsAfter && (
          variables.labelsBefore[key] == variables.labelsAfter[key] ||
          key == "gpugate.io/serving" && (
            variables.labelsBefore[key] == "true" && variables.labelsAfter[key] == "false" &&
              "gpugate.io/serving-status" in variables.after ||
            variables.labelsBefore[key] == "false" && variables.labelsAfter[key] == "true" &&
              "gpugate.io/serving-status" in variables.before)))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-controller-pods
  labels:
    {{- include "gpugate.labels" (list . "controller") | nindent 4 }}
spec:
  policyName: gpugate-controller-pods
  validationActions: [Deny]
{{- end }}
