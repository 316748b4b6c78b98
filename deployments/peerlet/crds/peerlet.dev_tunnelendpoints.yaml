---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
    peerlet.dev/revision: "1"
  name: tunnelendpoints.peerlet.dev
spec:
  group: peerlet.dev
  names:
    categories:
    - peerlet
    kind: TunnelEndpoint
    listKind: TunnelEndpointList
    plural: tunnelendpoints
    shortNames:
    - tunnel
    - tunnels
    singular: tunnelendpoint
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.backend
      name: Backend
      type: string
    - jsonPath: .status.connection.status
      name: Status
      type: string
    - jsonPath: .status.connection.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: TunnelEndpoint is the pod network to the peer of the same name.
          Without one, offloaded pods have no address at home.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: TunnelEndpointSpec says how the pod networks are joined.
            properties:
              backend:
                description: Backend is Routed where pod addresses already route between
                  the clusters. Whoever knows may then write the status.
                enum:
                - WireGuard
                - Routed
                type: string
            required:
            - backend
            type: object
          status:
            description: TunnelEndpointStatus is the observed state.
            properties:
              connection:
                description: Connection says whether traffic flows.
                properties:
                  message:
                    description: Message names the cause, and is shown on the node.
                    type: string
                  status:
                    description: Status is connecting, connected or error.
                    enum:
                    - connecting
                    - connected
                    - error
                    type: string
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
