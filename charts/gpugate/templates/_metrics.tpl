{{/* Converts a duration setting to whole milliseconds. Prometheus reads neither bare numbers nor fractions. */}}
{{- define "gpugate.milliseconds" -}}
{{- $units := dict "" 1000 "ms" 1 "s" 1000 "m" 60000 "h" 3600000 "d" 86400000 }}
{{- $total := 0 }}
{{- range regexFindAll "[0-9.]+[a-z]*" (kindIs "string" . | ternary . (printf "%f" (float64 .))) -1 }}
{{- $total = addf $total (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- int64 $total }}
{{- end }}

{{/* Prints "yes" if the chart should create this kind of Prometheus Operator object: (list . "PodMonitor") */}}
{{- define "gpugate.monitored" -}}
{{- $root := index . 0 }}
{{- $wanted := toString $root.Values.metrics.monitors }}
{{- $known := $root.Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" (index . 1)) }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") $known) }}yes{{ end }}
{{- end }}

{{/* The same as gpugate.metadata, with extra labels that take precedence: (list . "agent" $labels) */}}
{{- define "gpugate.metadataWith" -}}
{{- $metadata := include "gpugate.metadata" . | fromYaml }}
{{- range $key, $value := index . 2 }}
{{- $_ := set $metadata.labels $key $value }}
{{- end }}
{{- toYaml $metadata }}
{{- end }}
