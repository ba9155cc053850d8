{{- /*
Helm installs crds/ only once, and does not adopt the GpuNode CRD as a template. So this hook updates the CRD
when the cluster has a different schema than the chart. The hook's permissions exist only while it runs.
`helm template` and Argo CD cannot look the CRD up, so they get no hook. They apply crds/ like any other object.
*/}}
{{- $file := .Files.Get "crds/gpunodes.yaml" }}
{{- $wanted := fromYaml $file }}
{{- $installed := lookup $wanted.apiVersion $wanted.kind "" $wanted.metadata.name }}
{{- if and $installed (ne (toJson $installed.spec.versions) (toJson $wanted.spec.versions)) }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade,pre-install" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpugate.metadata" (list . "upgrade-crd") | nindent 2 }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-upgrade-crd
  labels:
    {{- include "gpugate.labels" (list . "upgrade-crd") | nindent 4 }}
  annotations: {{ toJson $hook }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [{{ $wanted.metadata.name }}]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate-upgrade-crd
  labels:
    {{- include "gpugate.labels" (list . "upgrade-crd") | nindent 4 }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-upgrade-crd}
subjects: [{kind: ServiceAccount, name: gpugate-upgrade-crd, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpugate.metadata" (list . "upgrade-crd") | nindent 2 }}
  annotations: {{ toJson $hook }}
data:
  gpunodes.yaml: {{ toJson $wanted | quote }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gpugate.metadata" (list . "upgrade-crd") | nindent 2 }}
  annotations:
    {{- toYaml $hook | nindent 4 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels:
        {{- include "gpugate.labels" (list . "upgrade-crd") | nindent 8 }}
    spec:
      {{- include "gpugate.podSpec" (list . "upgrade-crd" "controller") | nindent 6 }}
      restartPolicy: Never
      tolerations:
        {{- include "gpugate.hookTolerations" . | nindent 8 }}
      containers:
        - name: upgrade-crd
          image: {{ .Values.images.services | quote }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          command: [gpugate, upgrade-crd, /etc/gpugate/gpunodes.yaml]
          resources:
            {{- toYaml .Values.controller.resources | nindent 12 }}
          securityContext:
            {{- include "gpugate.restricted" . | nindent 12 }}
          volumeMounts: [{name: crd, mountPath: /etc/gpugate, readOnly: true}]
      volumes:
        - name: crd
          configMap: {name: gpugate-upgrade-crd}
{{- end }}
