{{- range $service := list "webhook" "controller" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gpugate.metadata" (list $ $service) | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that is not ready serves nobody, and must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gpugate.selector" (list $ $service) | nindent 6 }}
{{- end }}
