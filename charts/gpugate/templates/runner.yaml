{{- if .Values.runner.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpugate.metadata" (list . "runner") | nindent 2 }}
---
# RBAC cannot limit a runner to its own node, so agent-policy.yaml does that for its writes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-runner
  labels:
    {{- include "gpugate.labels" (list . "runner") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [gpugate.io], resources: [gpunodes], verbs: [list, watch]}
  - {apiGroups: [gpugate.io], resources: [gpunodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate-runner
  labels:
    {{- include "gpugate.labels" (list . "runner") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-runner}
subjects:
  - {kind: ServiceAccount, name: gpugate-runner, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpugate.metadata" (list . "runner") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpugate-baselines], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpugate.metadata" (list . "runner") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate-runner}
subjects:
  - {kind: ServiceAccount, name: gpugate-runner, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpugate.metadata" (list . "runner") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpugate.selector" (list . "runner") | nindent 6 }}
  updateStrategy:
    # The old pod goes on serving while the new one's large image is pulled.
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      {{- include "gpugate.podMetadata" (list . "runner" "agent") | nindent 6 }}
    spec:
      {{- include "gpugate.podSpec" (list . "runner" "agent") | nindent 6 }}
      tolerations:
        {{- toYaml .Values.agent.tolerations | nindent 8 }}
      terminationGracePeriodSeconds: 10
      # The runner must tell which container has connected, and enter that container's network for the RDMA pass.
      hostPID: true
      containers:
        - {{- include "gpugate.container" (list . "runner") | nindent 10 }}
          command: [gpugate, runner, --values=/etc/gpugate/values.yaml, --host-root=/host/root]
          env:
            {{- include "gpugate.oneHeap" . | nindent 12 }}
            - name: GPUGATE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: GPUGATE_NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          ports:
            - {name: metrics, containerPort: 9400}
          securityContext:
            # The runner gives each check its pod's device files. The check itself runs with no privilege.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: settings, mountPath: /etc/gpugate, readOnly: true}
            # A check mounts over /host to hide the node. Bottlerocket forbids a mount on the node's root itself.
            - {name: host, mountPath: /host/root, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /host/root/var/lib/gpugate, readOnly: true}
            # The runner gives each check a cgroup in this pod. On cgroup v1, a container sees only its own.
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: gpugate-settings}
        - name: host
          hostPath: {path: {{ quote .Values.hostRoot }}, type: Directory}
        - name: state
          hostPath:
            path: {{ printf "%s/var/lib/gpugate" .Values.hostRoot | clean | quote }}
            type: DirectoryOrCreate
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: scratch
          emptyDir: {}
{{- end }}
