{{- $any := .Values.injection.mandatory }}
{{- $own := dict }}
{{- range $namespace, $settings := .Values.injection.namespaces }}
{{- if kindIs "slice" (default dict $settings).mandatory }}
{{- $_ := set $own $namespace $settings.mandatory }}
{{- $any = or $any $settings.mandatory }}
{{- end }}
{{- end }}
{{- if $any }}
# This policy keeps a user from swapping the image of a mandatory check. A container's image can be changed
# after admission, and the webhook sees only a pod's creation.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-mandatory-checks
  labels:
    {{- include "gpugate.labels" (list . "webhook") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
    namespaceSelector:
      matchLabels: {gpugate.io/preflight: enabled}
  matchConditions:
    - name: has-init-containers
      expression: has(oldObject.spec.initContainers) && has(object.spec.initContainers)
  variables:
    - name: mandatory
      expression: >-
        {{- range $namespace, $checks := $own }}
        request.namespace == {{ toJson $namespace }} ? dyn({{ toJson $checks }}) :
        {{- end }}
        dyn({{ toJson (.Values.injection.mandatory | default list) }})
  validations:
    - message: "gpugate: the image of a mandatory check cannot be changed"
      reason: Forbidden
      expression: >-
        oldObject.spec.initContainers.filter(old, old.name.startsWith("gpugate-") &&
          old.?env.orValue([]).exists(variable, variable.name == "GPUGATE_CHECK" && variable.?value.orValue("") in variables.mandatory)
        ).all(old, object.spec.initContainers.exists(new, new.name == old.name && new.image == old.image))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-mandatory-checks
  labels:
    {{- include "gpugate.labels" (list . "webhook") | nindent 4 }}
spec:
  policyName: gpugate-mandatory-checks
  validationActions: [Deny]
{{- end }}
