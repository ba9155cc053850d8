{{- if eq .Values.webhook.tls.source "certManager" }}
{{- if not .Values.webhook.tls.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "gpugate.metadata" (list . "webhook") | nindent 2 }}
spec:
  selfSigned: {}
---
{{- end }}
# The webhook publishes this certificate's CA itself, since cainjector would drop the old one too early.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "gpugate.metadata" (list . "webhook") | nindent 2 }}
spec:
  secretName: {{ .Values.webhook.tls.secretName | quote }}
  dnsNames: [gpugate-webhook.{{ .Release.Namespace }}.svc]
  issuerRef: {{ .Values.webhook.tls.issuerRef | default (dict "name" "gpugate-webhook") | toJson }}
{{- end }}
