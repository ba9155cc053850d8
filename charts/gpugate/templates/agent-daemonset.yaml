apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gpugate.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gpugate.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    # A restart changes no condition and loses no log line, so many agents may restart together.
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      {{- include "gpugate.podMetadata" (list . "agent") | nindent 6 }}
    spec:
      {{- include "gpugate.podSpec" (list . "agent") | nindent 6 }}
      tolerations:
        {{- toYaml .Values.agent.tolerations | nindent 8 }}
      terminationGracePeriodSeconds: 10
      containers:
        - {{- include "gpugate.container" (list . "agent") | nindent 10 }}
          command: [gpugate, agent, --values=/etc/gpugate/values.yaml, --host-root=/host]
          env:
            {{- include "gpugate.oneHeap" . | nindent 12 }}
            - name: GPUGATE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: GPUGATE_NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          ports:
            - {name: metrics, containerPort: 9400}
          securityContext:
            # The agent needs /dev/kmsg and the GPUs' device files. The NVIDIA runtime could provide the GPUs,
            # but it refuses to start a container once a GPU has failed.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: settings, mountPath: /etc/gpugate, readOnly: true}
            # The GPU Operator mounts the driver, and mounts it again at each upgrade, while this pod runs.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /host/var/lib/gpugate}
      volumes:
        - name: settings
          configMap: {name: gpugate-settings}
        - name: host
          hostPath: {path: {{ quote .Values.hostRoot }}, type: Directory}
        - name: state
          hostPath:
            path: {{ printf "%s/var/lib/gpugate" .Values.hostRoot | clean | quote }}
            type: DirectoryOrCreate
