{{- $patterns := list }}
{{- range concat .Values.resourceNames.gpu .Values.resourceNames.mig .Values.resourceNames.shared }}
{{- $patterns = append $patterns (. | replace "." "[.]" | replace "*" ".*" | replace "?" ".") }}
{{- end }}
{{- /* A pod whose GPUs have an unknown name gets a warning. These patterns are copied from gpugate/config/resources.py. */}}
{{- $likeAGpu := "(?i)(^|[-_./])([a-z]*gpus?[0-9]*|tesla|geforce|quadro|rtx[a-z]?[0-9]*|[1-7]g[.][0-9]+gb|(g?[abh]|[pv]|vr)[1-8]00[a-z]*|a(10g?|16|30|40|[2-6][05]00)|gb10|h20|l(4|20|40s?)|t4g?|(ad|g[abpv]|tu)[12]0[0-9](gl)?)($|[-_./])" }}
{{- $notAnNvidiaGpu := "(?i)nvswitch|network|licen[sc]e|rdma|roce|sriov|(^|[-_./])(net|nics?|ib|vf|amd|intel|hygon|iluvatar|metax|mthreads)($|[-_./0-9])" }}
{{- $gpu := printf "name.matches('^(%s)$') || name.matches('[.].*/') && name.matches('%s') && !name.matches('%s')" (join "|" $patterns) $likeAGpu $notAnNvidiaGpu }}
{{- $asks := printf "has(c.resources) && (has(c.resources.limits) && c.resources.limits.exists(name, %s) || has(c.resources.requests) && c.resources.requests.exists(name, %s))" $gpu $gpu }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpugate
  labels:
    {{- include "gpugate.labels" (list . "webhook") | nindent 4 }}
  annotations:
    # AKS would rewrite the namespaceSelector, and the next `helm upgrade` would fail on the conflict.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: preflight.gpugate.io
    admissionReviewVersions: [v1]
    # The webhook writes the caBundle. Because the chart never names it, upgrades and re-applies keep it.
    clientConfig:
      service:
        name: gpugate-webhook
        namespace: {{ .Release.Namespace }}
        path: /mutate
        port: 443
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - key: gpugate.io/preflight
          operator: In
          values: [enabled]
        # Whatever their labels, the pods that the webhook depends on must never depend on it.
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}
    matchConditions:
      - name: has-gpus-or-claims
        expression: >-
          object.spec.containers.exists(c, {{ $asks }})
          || has(object.spec.initContainers) && object.spec.initContainers.exists(c, {{ $asks }})
          || has(object.spec.resourceClaims) && size(object.spec.resourceClaims) > 0
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    sideEffects: None
    # A later webhook may add a sidecar or a device, which changes what the checks must ask for.
    reinvocationPolicy: IfNeeded
{{- if .Values.agent.admissionPolicy }}
{{- $known := $patterns }}
{{- range .Values.resourceNames.rdma }}
{{- $known = append $known (. | replace "." "[.]" | replace "*" ".*" | replace "?" ".") }}
{{- end }}
{{- /* This pattern matches a share of a GPU, or an adapter. A test compares the policy's answers with the webhook's. */}}
{{- $likeSomethingElse := "(?i)gpu[-_.]?(mem|core|percent|ratio|share|frac|[0-9]+g)|[vqm]gpu|vcuda|koordinator[.]sh/gpu|infiniband|mellanox|mlnx|mlx|dranet|(^|[^a-z])(efa|hca|hfi|gdr)($|[^a-z])" }}
---
# This policy warns whoever creates a workload with an unknown name for a GPU. The webhook's own warning about the
# workload's pod goes to the workload's controller, where nobody reads it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpugate-gpu-names
  labels:
    {{- include "gpugate.labels" (list . "webhook") | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
    namespaceSelector:
      matchLabels: {gpugate.io/preflight: enabled}
  variables:
    - name: pod
      expression: >-
        (request.kind.kind == "CronJob" ? dyn(object).spec.jobTemplate.spec : dyn(object).spec).template.spec
    # An extended resource always has a limit.
    - name: unknown
      expression: >-
        variables.pod.containers.map(c, c.?resources.?limits.orValue({}).filter(name,
          name.matches('[.].*/') && name.matches('{{ $likeAGpu }}') && !name.matches('{{ $notAnNvidiaGpu }}')
          && !name.matches('{{ $likeSomethingElse }}') && !name.matches('^({{ join "|" $known }})$')
        )).filter(names, size(names) > 0)
  validations:
    - expression: size(variables.unknown) == 0
      messageExpression: >-
        string(variables.unknown[0][0]) + " looks like a GPU, but gpugate does not check it: add it to resourceNames.gpu"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpugate-gpu-names
  labels:
    {{- include "gpugate.labels" (list . "webhook") | nindent 4 }}
spec:
  policyName: gpugate-gpu-names
  validationActions: [Warn]
{{- end }}
