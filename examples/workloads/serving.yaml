# Three inference replicas for the sandbox. They stay Ready even if their GPU fails. See docs/serving.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model
spec:
  replicas: 3
  selector:
    matchLabels: {app: model}  # leave gpugate.io/serving out here, because gpugate changes that label
  template:
    metadata:
      labels: {app: model, gpugate.io/serving: "true"}
    spec:
      terminationGracePeriodSeconds: 1
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [h100]}]
      containers:
        - name: model
          image: localhost/gpugate-base:sandbox
          command: [sh, -c, 'echo "$NVIDIA_VISIBLE_DEVICES"; exec sleep infinity']
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Service
metadata:
  name: model
spec:
  selector: {app: model, gpugate.io/serving: "true"}
  ports: [{port: 8000}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: model
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: model, gpugate.io/serving: "true"}
