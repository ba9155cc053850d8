apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpugate.metadata" (list . "controller") | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      {{- include "gpugate.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      {{- include "gpugate.podMetadata" (list . "controller") | nindent 6 }}
    spec:
      {{- include "gpugate.podSpec" (list . "controller") | nindent 6 }}
      tolerations:
        # Were every node held, a controller that could not be scheduled could never release one.
        - {key: gpugate.io/unhealthy, operator: Exists}
        - {key: gpugate.io/unverified, operator: Exists}
        - {key: startup-taint.cluster-autoscaler.kubernetes.io/gpugate-unverified, operator: Exists}
        {{- with .Values.controller.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        nodeAffinity:
          {{- include "gpugate.nodeAffinity" . | nindent 10 }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "gpugate.selector" (list . "controller") | nindent 20 }}
      containers:
        - {{- include "gpugate.container" (list . "controller") | nindent 10 }}
          command: [gpugate, controller, --values=/etc/gpugate/values.yaml]
          env:
            {{- include "gpugate.oneHeap" . | nindent 12 }}
          ports: [{name: metrics, containerPort: 9400}]
          securityContext:
            {{- include "gpugate.restricted" . | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/gpugate, readOnly: true}
            {{- range .Values.notifications.receivers }}
            {{- if .secret }}
            - {name: receiver-{{ .name }}, mountPath: /etc/gpugate-receivers/{{ .name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: gpugate-settings}
        {{- range .Values.notifications.receivers }}
        {{- if .secret }}
        # A Secret that is missing must not keep the controller from starting.
        - {name: receiver-{{ .name }}, secret: {secretName: {{ quote .secret }}, optional: true}}
        {{- end }}
        {{- end }}
