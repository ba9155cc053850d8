apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpugate.metadata" (list . "settings") | nindent 2 }}
data:
  values.yaml: |
    {{- toYaml .Values | nindent 4 }}
