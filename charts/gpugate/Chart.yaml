apiVersion: v2
name: gpugate
description: Keeps Kubernetes workloads off bad GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
# The agent's admission policy needs the node name in service-account tokens.
kubeVersion: ">=1.32.0-0"
