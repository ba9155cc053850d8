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
            description: Keeps nodes out of service. Deleting the GpuMaintenance ends that.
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
                description: 'In place of nodes: the labels that the nodes have. The nodes are chosen once, and
                  again only if the selector is changed.'
                type: object
                minProperties: 1
                additionalProperties:
                  type: string
              skip:
                description: Nodes to leave out, such as one that has stopped a roll.
                type: array
                maxItems: 1000
                items:
                  type: string
                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                  maxLength: 253
              reason:
                description: Why, for whoever finds a node held.
                type: string
                pattern: \S
                maxLength: 200
              requestedBy:
                description: Who asks for it, for the nodes' history.
                type: string
                maxLength: 100
              start:
                description: When the window begins. The nodes take no new work from maintenance.holdAhead before
                  then. Without a start, this is a manual hold, which is in effect at once.
                type: string
                format: date-time
              end:
                description: When it ends. Without an end, a window lasts until the node reboots or is released,
                  and a manual hold until the node is released.
                type: string
                format: date-time
              drain:
                description: Also evict the nodes' GPU pods, even in the mode block.
                type: boolean
              maxUnavailable:
                description: Makes it a roll, which holds this many nodes at a time, idle ones first. A node is
                  done when it has rebooted or been released, and has passed verification. No node begins before
                  start, after end, or while another has failed.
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
                description: How a roll stands, or what is wrong with the selector.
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
                      description: Once this is Done, the node is no longer held for it.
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
                      description: The same in words.
                      type: string
                    observedUid:
                      description: The uid of the GpuMaintenance that this is about.
                      type: string
                    observedStart:
                      description: The start that this is about. Changing spec.start plans the maintenance again.
                      type: string
                      format: date-time
                    observedEnd:
                      description: The end that has passed, if one has. Changing spec.end then plans it again too.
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
                    description: The uid of the GpuMaintenance that this is about.
                    type: string
                  selector:
                    description: The selector that chose them.
                    type: object
                    additionalProperties:
                      type: string
                  nodes:
                    description: Their names.
                    type: array
                    items:
                      type: string
              roll:
                description: How far a roll has come.
                type: object
                required:
                - observedUid
                - phase
                - done
                properties:
                  observedUid:
                    description: The uid of the GpuMaintenance that this is about.
                    type: string
                  phase:
                    description: Stopped needs an operator, and status.message says what for.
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
                    description: The nodes that keep a stopped roll from going on.
                    type: array
                    items:
                      type: string
                  turns:
                    description: By node. Each turn that has not ended counts for maxUnavailable.
                    type: object
                    additionalProperties:
                      description: One node's time out of service in a roll.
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
