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
        # The controller must be able to run on a held node. Otherwise, if all nodes were held, none could be released.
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
            - {name: receiver-{{ .name }}, mountPath: /etc/gpugate-receivers/{{ .name }}, readOnly: true}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: gpugate-settings}
        {{- range .Values.notifications.receivers }}
        # A missing Secret must not keep the controller from starting. If two sources have a key, the later one wins.
        - name: receiver-{{ .name }}
          projected:
            sources:
              {{- if .url }}
              - secret: {name: gpugate-receivers, optional: true, items: [{key: {{ quote .name }}, path: url}]}
              {{- end }}
              {{- if .secret }}
              - secret: {name: {{ quote .secret }}, optional: true}
              {{- end }}
        {{- end }}
