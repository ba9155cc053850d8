apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpugate.metadata" (list . "settings") | nindent 2 }}
data:
  values.yaml: |
    {{- include "gpugate.settings" . | nindent 4 }}
{{- $urls := dict }}
{{- range $receiver := .Values.notifications.receivers }}
{{- with $receiver.url }}{{ $_ := set $urls $receiver.name (b64enc .) }}{{ end }}
{{- end }}
{{- with $urls }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "gpugate.metadata" (list $ "receivers") | nindent 2 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
