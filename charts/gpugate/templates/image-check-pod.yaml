{{- /*
Before Helm changes anything, this hook proves that the services' image can be pulled and has the chart's
version. The hook is left out when the controller already runs that image. `helm template` and Argo CD cannot look
anything up, so they get neither the hook nor the refusal of unpublished images.
*/}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- with include "gpugate.unpublishedImages" . }}{{ fail . }}{{ end }}
{{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace "gpugate-controller" }}
{{- $image := (first (dig "spec" "template" "spec" "containers" (list dict) $installed)).image }}
{{- $version := dig "metadata" "labels" "app.kubernetes.io/version" "" $installed }}
{{- if not (and (eq (toString $image) .Values.images.services) (eq $version .Chart.AppVersion)) }}
apiVersion: v1
kind: Pod
metadata:
  {{- /* If the image cannot be pulled, Helm's error shows only this name, so the name states the cause. */}}
  {{- include "gpugate.metadata" (list . "waiting-for-image-pull") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-3"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- include "gpugate.placement" (list . "controller") | nindent 2 }}
  automountServiceAccountToken: false
  restartPolicy: Never
  tolerations:
    {{- include "gpugate.hookTolerations" . | nindent 4 }}
  containers:
    - name: image-check
      image: {{ .Values.images.services | quote }}
      imagePullPolicy: {{ .Values.images.pullPolicy }}
      command:
        - sh
        - -c
        - |
          found=`gpugate --version`
          [ "${found##* }" = "$2" ] && exit
          echo "The chart is version $2, but the image $1 has $found."
          echo "Use the chart and the images of one release. With --reuse-values, Helm keeps the old images."
          exit 1
        - sh
        - {{ .Values.images.services | quote }}
        - {{ .Chart.AppVersion | quote }}
      resources:
        {{- toYaml .Values.controller.resources | nindent 8 }}
      securityContext:
        {{- include "gpugate.restricted" . | nindent 8 }}
{{- end }}
{{- end }}
