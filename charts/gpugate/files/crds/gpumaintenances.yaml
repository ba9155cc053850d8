# Generated from gpugate/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpumaintenances.gpugate.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: gpugate.io
  scope: Cluster
  names:
    kind: GpuMaintenance
    plural: gpumaintenances
    singular: gpumaintenance
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Nodes
      type: string
      jsonPath: .spec.nodes
    - name: Start
      type: string
      jsonPath: .spec.start
    - name: End
      type: string
      jsonPath: .spec.end
    - name: Drain
      type: boolean
      jsonPath: .spec.drain
    - name: Reason
      type: string
      jsonPath: .spec.reason
    - name: Roll
      type: string
      jsonPath: .status.roll.phase
    - name: Done
      type: string
      jsonPath: .status.roll.done
    - name: Selector
      type: string
      jsonPath: .spec.selector
      priority: 1
    - name: Requested by
      type: string
      jsonPath: .spec.requestedBy
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: Keeps nodes out of service, by hand, for a maintenance window or for a rolling maintenance.
          `gpugate hold` creates one.
        type: object
        required:
        - spec
        properties:
          spec:
            description: Keeps nodes out of service. Delete the GpuMaintenance to end the maintenance.
            type: object
            required:
            - reason
            properties:
              nodes:
                description: The names of the nodes.
                type: array
                minItems: 1
                maxItems: 1000
                items:
                  type: string
                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                  maxLength: 253
              selector:
                description: Selects the nodes by their labels, in place of spec.nodes. The nodes are chosen once,
                  and again only if the selector is changed.
                type: object
                minProperties: 1
                additionalProperties:
                  type: string
              skip:
                description: Nodes to leave out, such as one that has stopped rolling maintenance.
                type: array
                maxItems: 1000
                items:
                  type: string
                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                  maxLength: 253
              reason:
                description: Why the nodes are held. gpugate status and gpugate why show it.
                type: string
                pattern: \S
                maxLength: 200
              requestedBy:
                description: Who asks for the maintenance. It is recorded in each node's history.
                type: string
                maxLength: 100
              start:
                description: When the maintenance window begins. The nodes stop taking new work earlier, by the
                  Helm value maintenance.holdAhead. Without a start, this is a manual hold, which takes effect at
                  once.
                type: string
                format: date-time
              end:
                description: When the maintenance ends. Without an end, a maintenance window lasts until the node
                  reboots or is released, and a manual hold lasts until the node is released.
                type: string
                format: date-time
              drain:
                description: Also evict the nodes' GPU pods, even in the mode block.
                type: boolean
              maxUnavailable:
                description: Turns on rolling maintenance, which holds this many nodes at a time, idle ones first.
                  A node is done when it has rebooted or been released, and has passed verification. No node begins
                  its turn before spec.start, after spec.end, or while another node has failed verification.
                type: integer
                minimum: 1
                maximum: 1000
            x-kubernetes-validations:
            - rule: '!has(self.start) || !has(self.end) || self.end > self.start'
              message: end must be after start
            - rule: has(self.nodes) != has(self.selector)
              message: give either nodes or a selector
            - rule: has(self.maxUnavailable) == has(oldSelf.maxUnavailable)
              message: 'maxUnavailable can be changed, but not added or removed: create another GpuMaintenance'
          status:
            type: object
            properties:
              message:
                description: The state of rolling maintenance, or what is wrong with the selector.
                type: string
              nodes:
                description: The progress of each node.
                type: object
                additionalProperties:
                  description: How far the maintenance of one node has come.
                  type: object
                  required:
                  - phase
                  properties:
                    phase:
                      description: The node's phase. Once it is Done, this maintenance no longer holds the node.
                      type: string
                      enum:
                      - Waiting
                      - Planned
                      - Held
                      - Draining
                      - Drained
                      - Verifying
                      - Failed
                      - Done
                      - Ignored
                    message:
                      description: Explains the phase.
                      type: string
                    observedUid:
                      description: The uid of the GpuMaintenance for which the controller wrote this status.
                      type: string
                    observedStart:
                      description: The spec.start that the phase refers to. A new start plans the maintenance again.
                      type: string
                      format: date-time
                    observedEnd:
                      description: The spec.end, once it has passed. A new end then plans the maintenance again.
                      type: string
                      format: date-time
              selection:
                description: The nodes that the selector has chosen.
                type: object
                required:
                - observedUid
                - selector
                - nodes
                properties:
                  observedUid:
                    description: The uid of the GpuMaintenance for which the controller wrote this status.
                    type: string
                  selector:
                    description: The selector that chose the nodes.
                    type: object
                    additionalProperties:
                      type: string
                  nodes:
                    description: The names of the chosen nodes.
                    type: array
                    items:
                      type: string
              roll:
                description: The progress of rolling maintenance.
                type: object
                required:
                - observedUid
                - phase
                - done
                properties:
                  observedUid:
                    description: The uid of the GpuMaintenance for which the controller wrote this status.
                    type: string
                  phase:
                    description: The phase of the rolling maintenance. If it is Stopped, status.message says what
                      to do.
                    type: string
                    enum:
                    - Waiting
                    - Rolling
                    - Stopped
                    - Complete
                    - Expired
                  done:
                    description: How many of the nodes are done, as in 2/6.
                    type: string
                  stoppedBy:
                    description: The nodes that have stopped the rolling maintenance.
                    type: array
                    items:
                      type: string
                  turns:
                    description: The turn of each node. A turn that has not ended counts towards maxUnavailable.
                    type: object
                    additionalProperties:
                      description: One node's time out of service in rolling maintenance.
                      type: object
                      required:
                      - began
                      properties:
                        began:
                          description: When the node was given its turn.
                          type: string
                          format: date-time
                        ended:
                          description: When the node was back in service.
                          type: string
                          format: date-time
            description: How far the maintenance has come.
