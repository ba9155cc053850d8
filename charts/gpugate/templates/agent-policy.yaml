{{- if .Values.agent.admissionPolicy }}
# All agents share one account, and so do all runners. Each pod's token names its node.
# This policy lets the pod write only about that node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-agent
  labels:
    {{- include "gpugate.labels" (list . "agent") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
      - {apiGroups: [gpugate.io], apiVersions: ["*"], operations: [UPDATE], resources: [gpunodes/status]}
  matchConditions:
    - name: from-an-agent
      expression: >-
        request.userInfo.username in ["system:serviceaccount:{{ .Release.Namespace }}:gpugate-agent",
                                      "system:serviceaccount:{{ .Release.Namespace }}:gpugate-runner"]
  variables:
    - name: nodes
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - name: own
      expression: >-
        ["GpuDeviceFault", "GpuMemoryFault", "GpuThermalFault", "GpuPowerFault", "GpuLinkFault",
         "GpuXidFault", "GpuDcgmFault", "RdmaPortFault"]
    - {name: after, expression: dyn(object)}
    - {name: before, expression: dyn(oldObject)}
  validations:
    - message: an agent may write only about its own node
      reason: Forbidden
      expression: >-
        request.resource.resource == "events"
          ? variables.after.involvedObject.kind == "Node" && variables.after.involvedObject.name in variables.nodes
          : request.name in variables.nodes
    # A write to a Node's status can change its metadata too.
    - message: an agent may not change a node's metadata
      reason: Forbidden
      expression: >-
        request.resource.resource != "nodes" ||
        ["labels", "annotations", "finalizers", "ownerReferences"].all(key,
          variables.after.metadata[?key] == variables.before.metadata[?key])
    - message: an agent may change nothing of a node's status but its own conditions
      reason: Forbidden
      expression: >-
        request.resource.resource != "nodes" ||
        [variables.after.status, variables.before.status].all(status, status.all(key,
          key == "conditions" || variables.after.status[?key] == variables.before.status[?key])) &&
        variables.after.status.?conditions.orValue([]).filter(condition, !(condition.type in variables.own)) ==
        variables.before.status.?conditions.orValue([]).filter(condition, !(condition.type in variables.own))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-agent
  labels:
    {{- include "gpugate.labels" (list . "agent") | nindent 4 }}
spec:
  policyName: gpugate-agent
  validationActions: [Deny]
{{- end }}
