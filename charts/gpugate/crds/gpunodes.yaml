apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodes.gpugate.io
spec:
  group: gpugate.io
  scope: Cluster
  names: {kind: GpuNode, plural: gpunodes, singular: gpunode}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          # Helm never upgrades a CRD, so the schema must not prune fields that a later release adds.
          properties:
            spec:
              description: The incident and its history, written by the controller.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              description: Inventory, findings and armed watches, written by the node's agent.
              type: object
              x-kubernetes-preserve-unknown-fields: true
      additionalPrinterColumns:
        - {name: State, type: string, jsonPath: .spec.state}
        - {name: Reason, type: string, jsonPath: .spec.reason}
        - {name: Waiting for, type: string, jsonPath: .spec.waitingFor}
        - {name: Model, type: string, jsonPath: ".status.gpus[0].model"}
        - {name: Driver, type: string, jsonPath: .status.driverVersion, priority: 1}
        - {name: Message, type: string, jsonPath: .spec.message, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
