---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
    peerlet.dev/revision: "2"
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
    - jsonPath: .status.connection.transport
      name: Transport
      type: string
    - jsonPath: .status.connection.roundTrip
      name: RTT
      type: string
    - jsonPath: .status.connection.lastHandshake
      name: Handshake
      type: date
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
              All but the backend is for WireGuard.
            properties:
              addressPool:
                description: |-
                  AddressPool gives the addresses under which each cluster sees the other. Neither may use it for anything else.
                  Unset, it is 240.0.0.0/5.
                maxLength: 43
                type: string
                x-kubernetes-validations:
                - message: must be a /14 or larger
                  rule: '!isCIDR(self) || cidr(self).prefixLength() <= 14'
                - message: must be an IPv4 range such as 10.244.0.0/16; the tunnel
                    does not carry IPv6
                  rule: isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self)
                    == cidr(self).masked() && cidr(self).prefixLength() >= 4
              backend:
                description: |-
                  Backend is WireGuard for Peerlet's own tunnel, or Routed where pod addresses already route between the clusters.
                  Whoever knows may then write the status.
                enum:
                - WireGuard
                - Routed
                type: string
              homeEndpoint:
                description: HomeEndpoint is one more address at which to try the
                  home gateway, such as a forwarded port or a load balancer's.
                maxLength: 260
                type: string
                x-kubernetes-validations:
                - message: must be HOST:PORT with a name or an IPv4 address
                  rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?:[1-9][0-9]{0,4}$')
                    && int(self.split(':')[1]) < 65536
              keyLifetime:
                description: KeyLifetime is how long a gateway keeps its key. Unset,
                  it is 720h.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 24h
                  rule: duration(self) >= duration('10s')
              mtu:
                description: |-
                  MTU is the largest packet that the tunnel carries whole. Both pod networks, and the path between the clusters,
                  must carry 60 bytes more. Unset, it is 1340.
                format: int32
                maximum: 8900
                minimum: 576
                type: integer
              remoteEndpoint:
                description: RemoteEndpoint is the same for the remote gateway.
                maxLength: 260
                type: string
                x-kubernetes-validations:
                - message: must be HOST:PORT with a name or an IPv4 address
                  rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?:[1-9][0-9]{0,4}$')
                    && int(self.split(':')[1]) < 65536
              unmapped:
                description: Unmapped lists pod ranges that only one of the clusters
                  uses. Their addresses stay the same in the other.
                items:
                  description: Range is an IPv4 range, such as 10.244.0.0/16.
                  maxLength: 43
                  type: string
                  x-kubernetes-validations:
                  - message: must be an IPv4 range such as 10.244.0.0/16; the tunnel
                      does not carry IPv6
                    rule: isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self)
                      == cidr(self).masked() && cidr(self).prefixLength() >= 4
                maxItems: 16
                type: array
            required:
            - backend
            type: object
            x-kubernetes-validations:
            - message: backend, addressPool and unmapped decide the pods' addresses,
                so delete the TunnelEndpoint to change them
              rule: 'self.backend == oldSelf.backend && (has(self.addressPool) ? has(oldSelf.addressPool)
                && self.addressPool == oldSelf.addressPool : !has(oldSelf.addressPool))
                && (has(self.unmapped) ? has(oldSelf.unmapped) && self.unmapped ==
                oldSelf.unmapped : !has(oldSelf.unmapped))'
          status:
            description: TunnelEndpointStatus is the observed state.
            properties:
              connection:
                description: Connection says whether traffic flows.
                properties:
                  lastHandshake:
                    description: LastHandshake is WireGuard's, which it renews every
                      two minutes.
                    format: date-time
                    type: string
                  message:
                    description: Message names the cause, and is shown on the node.
                    type: string
                  roundTrip:
                    description: RoundTrip is between the gateways, as of the last
                      handshake or change of transport.
                    type: string
                  status:
                    description: Status is connecting, connected or error.
                    enum:
                    - connecting
                    - connected
                    - error
                    type: string
                  transport:
                    description: Transport is UDP between the gateways, or PortForward
                      through both API servers.
                    enum:
                    - UDP
                    - PortForward
                    type: string
                type: object
              dns:
                description: DNS is what offloaded pods resolve names with.
                properties:
                  address:
                    description: Address is that of its Service.
                    type: string
                  domain:
                    description: Domain is the home cluster's, such as cluster.local.
                    type: string
                type: object
              homeRanges:
                description: HomeRanges says how offloaded pods see home's addresses.
                  Ranges are added as they come into use, and then stay.
                items:
                  description: Mapping says how the other cluster sees one range.
                  properties:
                    range:
                      description: Range is the addresses in their own cluster.
                      maxLength: 43
                      type: string
                      x-kubernetes-validations:
                      - message: must be an IPv4 range such as 10.244.0.0/16; the
                          tunnel does not carry IPv6
                        rule: isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self)
                          == cidr(self).masked() && cidr(self).prefixLength() >= 4
                    seenAs:
                      description: SeenAs is as large, and each address has the same
                        place in it.
                      maxLength: 43
                      type: string
                      x-kubernetes-validations:
                      - message: must be an IPv4 range such as 10.244.0.0/16; the
                          tunnel does not carry IPv6
                        rule: isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self)
                          == cidr(self).masked() && cidr(self).prefixLength() >= 4
                  required:
                  - range
                  - seenAs
                  type: object
                maxItems: 256
                type: array
              image:
                description: Image is the last --image that Peerlet was given. The
                  parts keep it if a process has none.
                type: string
              remoteRanges:
                description: RemoteRanges says how home sees the addresses of offloaded
                  pods.
                items:
                  description: Mapping says how the other cluster sees one range.
                  properties:
                    range:
                      description: Range is the addresses in their own cluster.
                      maxLength: 43
                      type: string
                      x-kubernetes-validations:
                      - message: must be an IPv4 range such as 10.244.0.0/16; the
                          tunnel does not carry IPv6
                        rule: isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self)
                          == cidr(self).masked() && cidr(self).prefixLength() >= 4
                    seenAs:
                      description: SeenAs is as large, and each address has the same
                        place in it.
                      maxLength: 43
                      type: string
                      x-kubernetes-validations:
                      - message: must be an IPv4 range such as 10.244.0.0/16; the
                          tunnel does not carry IPv6
                        rule: isCIDR(self) && cidr(self).ip().family() == 4 && cidr(self)
                          == cidr(self).masked() && cidr(self).prefixLength() >= 4
                  required:
                  - range
                  - seenAs
                  type: object
                maxItems: 256
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
