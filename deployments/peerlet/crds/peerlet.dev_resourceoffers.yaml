---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
    peerlet.dev/revision: "2"
  name: resourceoffers.peerlet.dev
spec:
  group: peerlet.dev
  names:
    categories:
    - peerlet
    kind: ResourceOffer
    listKind: ResourceOfferList
    plural: resourceoffers
    shortNames:
    - offer
    - offers
    singular: resourceoffer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.sharePercentage
      name: Share
      type: integer
    - jsonPath: .status.groups[0].resources.cpu
      name: CPU
      type: string
    - jsonPath: .status.groups[0].resources.memory
      name: Memory
      type: string
    - jsonPath: .status.groups[0].resources.pods
      name: Pods
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: 'ResourceOffer is a peering: one remote cluster, and the share
          of it that appears as a node of this cluster.'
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
            default: {}
            description: ResourceOfferSpec is what the user asks of a peering.
            properties:
              autoscaled:
                description: Autoscaled says that the remote grows on demand, so quotas
                  and not its present nodes bound the offer.
                type: boolean
              groupBy:
                description: GroupBy lists labels of remote nodes. Each distinct combination
                  of their values gets a virtual node of its own.
                items:
                  description: LabelName is the key of a label or taint.
                  maxLength: 317
                  pattern: ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                  type: string
                maxItems: 8
                type: array
                x-kubernetes-list-type: set
              handBackAfter:
                default: 2m
                description: HandBackAfter is how long a pod may be unschedulable
                  remotely before it fails, for its controller to try elsewhere.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 30s or 5m
                  rule: duration(self) >= duration('1s')
              ingressClassMap:
                additionalProperties:
                  type: string
                description: IngressClassMap names the remote class for the class
                  of a published Ingress. Without an entry, the remote's default is
                  used.
                maxProperties: 64
                type: object
              kubeconfigSecret:
                description: |-
                  KubeconfigSecret holds the remote cluster's kubeconfig, in the offer's namespace. A process started without
                  --remote serves the offers that have one.
                properties:
                  key:
                    default: kubeconfig
                    description: Key is the key in its data.
                    type: string
                  name:
                    description: Name is the Secret's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              labels:
                additionalProperties:
                  description: LabelValue is the value of a label or taint.
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                  type: string
                description: Labels go on the virtual node.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: keys must be label names
                  rule: self.all(k, k.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
              loadBalancerClassMap:
                additionalProperties:
                  type: string
                description: LoadBalancerClassMap is the same for the loadBalancerClass
                  of a published Service.
                maxProperties: 64
                type: object
              namespaceMap:
                additionalProperties:
                  description: NamespaceName is the name of a namespace.
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                description: NamespaceMap names the remote namespace of a home namespace.
                  A change waits until the old one has no pods or volumes of ours.
                maxProperties: 1000
                type: object
                x-kubernetes-validations:
                - message: keys must be namespace names
                  rule: self.all(k, size(k) <= 63 && k.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'))
              namespaceSelector:
                description: NamespaceSelector limits which home namespaces may offload
                  pods. Unset, all may. It is not consent.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              nodeSelector:
                additionalProperties:
                  description: LabelValue is the value of a label or taint.
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                  type: string
                description: NodeSelector limits which remote nodes are counted and
                  used.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: keys must be label names
                  rule: self.all(k, k.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
              outageTolerance:
                description: OutageTolerance is how long a pod that runs to completion
                  stays on a node that is not Ready. Unset, for ever.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90m or 12h
                  rule: duration(self) >= duration('0s')
              podDefaults:
                description: PodDefaults is what the lender wants on the pods that
                  it runs.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations are added to the pod's, and win over
                      them.
                    type: object
                  imagePullSecrets:
                    description: ImagePullSecrets name Secrets that the lender keeps
                      in the remote namespace.
                    items:
                      description: |-
                        LocalObjectReference contains enough information to let you locate the
                        referenced object inside the same namespace.
                      properties:
                        name:
                          default: ""
                          description: |-
                            Name of the referent.
                            This field is effectively required, but due to backwards compatibility is
                            allowed to be empty. Instances of this type with an empty value here are
                            almost certainly wrong.
                            More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                          type: string
                      type: object
                      x-kubernetes-map-type: atomic
                    type: array
                  labels:
                    additionalProperties:
                      description: LabelValue is the value of a label or taint.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels are added to the pod's, and win over them.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: keys must be label names
                      rule: self.all(k, k.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                  priorityClassName:
                    description: PriorityClassName is a remote PriorityClass.
                    type: string
                  runtimeClassName:
                    description: RuntimeClassName is a remote RuntimeClass. A pod
                      that names another is refused.
                    type: string
                  schedulerName:
                    description: SchedulerName is a remote scheduler.
                    type: string
                  tolerations:
                    description: Tolerations are added to the pod's, and make the
                      remote nodes that they tolerate count as capacity.
                    items:
                      description: |-
                        The pod this Toleration is attached to tolerates any taint that matches
                        the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: |-
                            Effect indicates the taint effect to match. Empty means match all taint effects.
                            When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: |-
                            Key is the taint key that the toleration applies to. Empty means match all taint keys.
                            If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: |-
                            Operator represents a key's relationship to the value.
                            Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                            Exists is equivalent to wildcard for value, so that a pod can
                            tolerate all taints of a particular category.
                            Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                          type: string
                        tolerationSeconds:
                          description: |-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                            it is not set, which means tolerate the taint forever (do not evict). Zero and
                            negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: |-
                            Value is the taint value the toleration matches to.
                            If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    maxItems: 64
                    type: array
                type: object
              podSecurity:
                default: baseline
                description: PodSecurity is the level enforced in the remote namespaces
                  that Peerlet creates.
                enum:
                - privileged
                - baseline
                - restricted
                type: string
              resourceQuota:
                description: ResourceQuota caps what is on offer.
                properties:
                  hard:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: Hard is the most of each resource to offer, under
                      a node's names (cpu) or a quota's (requests.cpu).
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: must not be negative
                      rule: 'self.all(k, type(self[k]) == int ? self[k] >= 0 : !self[k].startsWith(''-''))'
                type: object
              sharePercentage:
                default: 90
                description: SharePercentage is how much of the remote's free capacity
                  is on offer.
                format: int32
                maximum: 100
                minimum: 0
                type: integer
              storageClassMap:
                additionalProperties:
                  type: string
                description: StorageClassMap names the remote class for a home class
                  of Peerlet's. Without an entry, the remote's default is used.
                maxProperties: 64
                type: object
              taints:
                description: Taints go on the virtual node, beside its own.
                items:
                  description: Taint is a node taint.
                  properties:
                    effect:
                      description: Effect is what happens to pods that do not tolerate
                        it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: Key is the taint's key.
                      pattern: ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                      type: string
                    value:
                      description: Value is the taint's value.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
              withdrawalTimestamp:
                description: WithdrawalTimestamp ends the peering at that time, as
                  deleting the offer does. Once begun, that is final.
                format: date-time
                pattern: ^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$
                type: string
            type: object
          status:
            description: ResourceOfferStatus is what Peerlet found.
            properties:
              conditions:
                description: Conditions are Ready, CredentialsAccepted and Withdrawn.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              groups:
                description: Groups has what is on offer now, for each virtual node.
                items:
                  description: Group is the remote nodes behind one virtual node.
                  properties:
                    allocatable:
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      description: Allocatable is set for a while after a hand-back,
                        to what our pods request plus the largest gap on any remote
                        node.
                      type: object
                    labels:
                      additionalProperties:
                        type: string
                      description: Labels are the groupBy labels, and the zone, region,
                        instance type, architecture and OS where all the nodes agree.
                      type: object
                    name:
                      description: Name is the virtual node's name.
                      type: string
                    pressures:
                      description: Pressures lists the pressure conditions that every
                        usable remote node reports.
                      items:
                        type: string
                      type: array
                    resources:
                      additionalProperties:
                        anyOf:
                        - type: integer
                        - type: string
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      description: Resources is what is on offer.
                      type: object
                    retiring:
                      description: Retiring says that the group has no remote nodes
                        any more. Its virtual node goes once its pods have ended.
                      type: boolean
                    selector:
                      additionalProperties:
                        type: string
                      description: Selector has the group's value of each groupBy
                        label. An empty one stands for no such label, too.
                      type: object
                    taints:
                      description: Taints are those that all the nodes have, if the
                        offer has groupBy.
                      items:
                        description: Taint is a node taint.
                        properties:
                          effect:
                            description: Effect is what happens to pods that do not
                              tolerate it.
                            enum:
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                            type: string
                          key:
                            description: Key is the taint's key.
                            pattern: ^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                            type: string
                          value:
                            description: Value is the taint's value.
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                            type: string
                        required:
                        - effect
                        - key
                        type: object
                      type: array
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              namespaces:
                additionalProperties:
                  type: string
                description: Namespaces gives the remote namespace of each home namespace
                  that has had offloaded pods.
                type: object
              remoteAuthorities:
                description: RemoteAuthorities are digests of the keys of the remote's
                  root CAs. They identify it where the UID cannot be read.
                items:
                  type: string
                type: array
              remoteClusterID:
                description: RemoteClusterID is the UID of the remote's kube-system,
                  or "unreadable". Credentials for another cluster are refused.
                type: string
              terms:
                description: Terms are what the remote is known to ask of pods. A
                  pod that falls short stays home under allow and burst.
                properties:
                  namespaces:
                    description: Namespaces, if any, are the only home namespaces
                      that have a place there.
                    items:
                      type: string
                    type: array
                  podSecurity:
                    description: 'PodSecurity is the level in force: the offer''s,
                      or the grant''s if that is stricter.'
                    type: string
                  required:
                    description: Required lists what a quota makes every container
                      state, such as requests.cpu.
                    items:
                      type: string
                    type: array
                type: object
              tunnelParts:
                description: TunnelParts is true from before the parts of a tunnel
                  are deployed until the last of them is removed.
                type: boolean
            type: object
        type: object
        x-kubernetes-validations:
        - message: the name is also a label value, so at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
