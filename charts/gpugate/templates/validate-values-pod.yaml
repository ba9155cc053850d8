{{- /*
This hook runs `gpugate validate` on the new settings, before Helm replaces anything and before the CRD's hook.
It applies the rules that values.schema.json cannot express, such as those that compare two values.
If a value is wrong, Helm stops and prints the pod's log. The failed pod stays until the next attempt, because
Argo CD and Flux print no log: `kubectl logs gpugate-validate-values` shows it.

Helm keeps a refused upgrade as a revision, and `helm rollback` goes to the previous revision even if that one
failed. So the hook also runs before a rollback.
*/ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpugate.metadata" (list . "validate-values") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-weight: "-2"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  values.yaml: |
    {{- include "gpugate.settings" . | nindent 4 }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "gpugate.metadata" (list . "validate-values") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- include "gpugate.placement" (list . "controller") | nindent 2 }}
  automountServiceAccountToken: false
  restartPolicy: Never
  tolerations:
    {{- include "gpugate.hookTolerations" . | nindent 4 }}
  containers:
    - name: validate
      image: {{ .Values.images.services | quote }}
      imagePullPolicy: {{ .Values.images.pullPolicy }}
      workingDir: /etc/gpugate
      command: [gpugate, validate, --values=values.yaml]
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        {{- toYaml .Values.controller.resources | nindent 8 }}
      securityContext:
        {{- include "gpugate.restricted" . | nindent 8 }}
      volumeMounts: [{name: settings, mountPath: /etc/gpugate, readOnly: true}]
  volumes:
    - name: settings
      configMap: {name: gpugate-validate-values}
