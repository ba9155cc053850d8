# Generated from gpugate/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpurequests.gpugate.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: gpugate.io
  scope: Cluster
  names:
    kind: GpuRequest
    plural: gpurequests
    singular: gpurequest
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .spec.node
    - name: Action
      type: string
      jsonPath: .spec.action
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Verdict
      type: string
      jsonPath: .status.verdict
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
        description: One release, verification or acknowledgement of a node, with its own answer.
        type: object
        required:
        - spec
        properties:
          spec:
            description: What an operator asks for on one node.
            type: object
            required:
            - node
            - action
            properties:
              node:
                description: The name of the node.
                type: string
                pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                maxLength: 253
              action:
                description: What to do. The action release tests the node and returns it to service, verify only
                  tests the node, and acknowledge quiets its alerts.
                type: string
                enum:
                - release
                - verify
                - acknowledge
              reason:
                description: Why the operator asks. It is recorded in the node's history.
                type: string
                maxLength: 200
              requestedBy:
                description: Who asks. It is recorded in the node's history.
                type: string
                maxLength: 100
              incident:
                description: The GpuNode's spec.incident.id as the operator saw it, or empty if it had none. The
                  request does nothing to any other incident.
                type: string
                maxLength: 32
              faults:
                description: The faults that the operator saw. The request does not cover later faults.
                type: array
                maxItems: 512
                items:
                  description: A fault that the operator knew of when they made the request.
                  type: object
                  required:
                  - name
                  properties:
                    name:
                      description: The fault's name. A request that leaves one out is refused, with the missing
                        name.
                      type: string
                      minLength: 1
                      maxLength: 512
                    lastSeen:
                      description: When the fault had last occurred, in epoch seconds. A later occurrence is not
                        covered.
                      type: number
              maintenance:
                description: 'For a release: the holds and windows to end on this node, by the name of the GpuMaintenance
                  or the key of the cloud''s mark. A GpuMaintenance that has not begun is never ended.'
                type: array
                maxItems: 128
                items:
                  type: string
                  maxLength: 320
              force:
                description: 'For a release: return the node to service untested.'
                type: boolean
              acceptHardware:
                description: 'For a release: accept the node''s present hardware as normal, and end its probation.'
                type: boolean
              level:
                description: 'For a verification: how deep the test is.'
                type: string
                enum:
                - quick
                - deep
                - burn-in
              peers:
                description: 'For a verification: test only the network between the nodes of this group.'
                type: object
                required:
                - name
                - size
                properties:
                  name:
                    description: The group's name, which is the same in each node's request.
                    type: string
                    pattern: ^[a-z0-9][a-z0-9.-]{0,62}$
                  size:
                    description: How many nodes are in the group.
                    type: integer
                    minimum: 2
                    maximum: 10000
            x-kubernetes-validations:
            - rule: self == oldSelf
              message: 'spec is immutable: create another GpuRequest'
            - rule: self.action == 'release' || !(has(self.force) && self.force)
              message: force is only for a release
            - rule: self.action == 'release' || !(has(self.acceptHardware) && self.acceptHardware)
              message: acceptHardware is only for a release
            - rule: self.action == 'release' || !(has(self.maintenance) && size(self.maintenance) > 0)
              message: maintenance is only for a release
            - rule: self.action == 'verify' || !(has(self.level) && self.level != 'deep')
              message: level is only for a verification
            - rule: self.action == 'verify' || !has(self.peers)
              message: peers is only for a verification
          status:
            description: The controller's answer.
            type: object
            properties:
              phase:
                description: The request's phase. Done and Refused are final.
                type: string
                enum:
                - Pending
                - Running
                - Done
                - Refused
              message:
                description: What was done, or why the request was refused.
                type: string
              finishedAt:
                description: When the phase became final.
                type: string
                format: date-time
              ended:
                description: 'For a release: the holds and maintenance windows that ended.'
                type: array
                items:
                  type: string
              verdict:
                description: 'For a verification: its verdict.'
                type: string
                enum:
                - healthy
                - unhealthy
                - inconclusive
              test:
                description: 'For a verification: the test and its results.'
                type: object
                required:
                - at
                - level
                - purpose
                - verdict
                properties:
                  at:
                    type: number
                    minimum: 0
                    maximum: 100000000000.0
                  level:
                    description: How deeply a node is tested, lightest first.
                    type: string
                    enum:
                    - quick
                    - deep
                    - burn-in
                  purpose:
                    description: Why gpugate tests the node.
                    type: string
                    enum:
                    - confirm
                    - verify
                    - newNode
                    - intermittent
                    - onDemand
                    - idle
                    - baseline
                    - boot
                  verdict:
                    type: string
                    enum:
                    - healthy
                    - unhealthy
                    - inconclusive
                  missing:
                    type: string
                  checks:
                    type: array
                    items:
                      type: object
                      required:
                      - check
                      properties:
                        check:
                          type: string
                        verdict:
                          type: string
                          enum:
                          - healthy
                          - unhealthy
                          - inconclusive
                        message:
                          type: string
                  untested:
                    type: array
                    items:
                      type: integer
