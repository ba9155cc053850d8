{{- include "gpugate.validate" . -}}
{{- /* Every GPU node mounts this ConfigMap, and a receiver's URL is often a credential. So URLs go into a Secret. */ -}}
{{- $values := omit .Values "global" | deepCopy }}
{{- $urls := dict }}
{{- range $receiver := $values.notifications.receivers }}
{{- if $receiver.url }}
{{- $_ := set $urls $receiver.name (b64enc $receiver.url) }}
{{- $_ = set $receiver "secret" ($receiver.secret | default "gpugate-receivers") }}
{{- $_ = unset $receiver "url" }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpugate.metadata" (list . "settings") | nindent 2 }}
data:
  values.yaml: |
    {{- toYaml $values | nindent 4 }}
{{- with $urls }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpugate.metadata" (list $ "receivers") | nindent 2 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
