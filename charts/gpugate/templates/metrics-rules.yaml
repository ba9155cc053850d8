{{- $alerts := .Values.metrics.alerts }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
{{- with $alerts.runbookUrl }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
{{- end }}
{{- with $.Values.clusterName }}
{{- $_ := set $rule.labels "cluster" . }}
{{- end }}
{{- $_ := mergeOverwrite $rule.labels (default dict $alerts.labels) }}
{{- if not (has $rule.alert $alerts.disabled) }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- end }}
{{- if and $alerts.enabled $rules (include "gpugate.monitored" (list . "PrometheusRule")) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gpugate.metadataWith" (list . "alerts" .Values.metrics.labels) | nindent 2 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
