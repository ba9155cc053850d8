{{- $metrics := .Values.metrics }}
{{- $interval := include "gpugate.milliseconds" $metrics.interval | int64 }}
{{- $timeout := include "gpugate.milliseconds" $metrics.scrapeTimeout | int64 }}
{{- if include "gpugate.monitored" (list . "PodMonitor") }}
{{- range $component := list "webhook" "agent" "controller" (ternary "runner" "" $.Values.runner.enabled) | compact }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "gpugate.metadataWith" (list $ $component $metrics.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpugate.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $interval }}ms
      scrapeTimeout: {{ $timeout }}ms
      relabelings:
        # The alerts and the dashboard select by this name, whatever the namespace.
        - {action: replace, targetLabel: job, replacement: gpugate-{{ $component }}}
        {{- if has $component (list "agent" "runner") }}
        # The controller's series do not get this label. There, `node` is the node that a series is about.
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        {{- end }}
{{- end }}
{{- end }}
