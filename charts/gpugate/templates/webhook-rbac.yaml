apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpugate.metadata" (list . "webhook") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-webhook
  labels:
    {{- include "gpugate.labels" (list . "webhook") | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [gpugate]
    verbs: [get, list, watch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get]
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  # The webhook must recognise a sandboxed runtime, such as Kata or gVisor, whatever its RuntimeClass is called.
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  # The webhook reads HAMi's version from HAMi's scheduler.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate-webhook
  labels:
    {{- include "gpugate.labels" (list . "webhook") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-webhook}
subjects:
  - {kind: ServiceAccount, name: gpugate-webhook, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpugate.metadata" (list . "webhook") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [gpugate-suspensions]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Values.webhook.tls.secretName | quote }}]
    verbs: [get, list, watch{{ if eq .Values.webhook.tls.source "gpugate" }}, update{{ end }}]
  {{- if eq .Values.webhook.tls.source "gpugate" }}
  # RBAC cannot limit `create` to one name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpugate.metadata" (list . "webhook") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate-webhook}
subjects:
  - {kind: ServiceAccount, name: gpugate-webhook, namespace: {{ .Release.Namespace }}}
