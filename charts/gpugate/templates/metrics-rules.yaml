{{- $alerts := .Values.metrics.alerts }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $names := list }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
{{- $names = append $names $rule.alert }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" $alerts.runbookUrl (lower $rule.alert)) }}
{{- $_ = mergeOverwrite $rule.labels (default dict $alerts.labels) }}
{{- if not (has $rule.alert $alerts.disabled) }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- end }}
{{- range $alerts.disabled }}
{{- if not (has . $names) }}
{{- fail (printf "metrics.alerts.disabled: there is no alert %q; there are %s" . (join ", " $names)) }}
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
