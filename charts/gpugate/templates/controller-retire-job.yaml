{{- /* This hook runs `gpugate retire` before an uninstall, to remove gpugate's holds from the nodes. */}}
{{- if .Values.controller.uninstallHook }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gpugate.metadata" (list . "retire") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    # The log names the faulty nodes. If the Job fails, the log names the nodes that are still held.
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- include "gpugate.labels" (list . "retire") | nindent 8 }}
    spec:
      {{- include "gpugate.podSpec" (list . "controller") | nindent 6 }}
      restartPolicy: Never
      tolerations:
        {{- include "gpugate.hookTolerations" . | nindent 8 }}
      containers:
        - name: retire
          image: {{ .Values.images.services | quote }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          command: [gpugate, retire, --values=/etc/gpugate/values.yaml, "--namespace={{ .Release.Namespace }}"]
          resources:
            {{- toYaml .Values.controller.resources | nindent 12 }}
          securityContext:
            {{- include "gpugate.restricted" . | nindent 12 }}
          volumeMounts: [{name: settings, mountPath: /etc/gpugate, readOnly: true}]
      volumes:
        - name: settings
          configMap: {name: gpugate-settings}
{{- end }}
