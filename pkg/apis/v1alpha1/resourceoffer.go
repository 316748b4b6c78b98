package v1alpha1

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// ResourceOffer is a peering: one remote cluster, and the share of it that appears as a node of this cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="peerlet.dev/revision=2"
// +kubebuilder:resource:shortName=offer;offers,categories=peerlet
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="the name is also a label value, so at most 63 characters"
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Share,type=integer,JSONPath=`.spec.sharePercentage`
// +kubebuilder:printcolumn:name=CPU,type=string,JSONPath=`.status.groups[0].resources.cpu`
// +kubebuilder:printcolumn:name=Memory,type=string,JSONPath=`.status.groups[0].resources.memory`
// +kubebuilder:printcolumn:name=Pods,type=string,JSONPath=`.status.groups[0].resources.pods`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ResourceOffer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:default={}
	Spec   ResourceOfferSpec   `json:"spec,omitempty"`
	Status ResourceOfferStatus `json:"status,omitzero"`
}

// ResourceOfferSpec is what the user asks of a peering.
type ResourceOfferSpec struct {
	// KubeconfigSecret holds the remote cluster's kubeconfig, in the offer's namespace. A process started without
	// --remote serves the offers that have one.
	KubeconfigSecret *SecretKey `json:"kubeconfigSecret,omitempty"`

	// SharePercentage is how much of the remote's free capacity is on offer.
	// +kubebuilder:default=90
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	SharePercentage *int32 `json:"sharePercentage,omitempty"`

	// ResourceQuota caps what is on offer.
	ResourceQuota Quota `json:"resourceQuota,omitzero"`

	// Autoscaled says that the remote grows on demand, so quotas and not its present nodes bound the offer.
	Autoscaled bool `json:"autoscaled,omitempty"`

	// NodeSelector limits which remote nodes are counted and used.
	NodeSelector Labels `json:"nodeSelector,omitempty"`

	// GroupBy lists labels of remote nodes. Each distinct combination of their values gets a virtual node of its own.
	// +kubebuilder:validation:MaxItems=8
	// +listType=set
	GroupBy []LabelName `json:"groupBy,omitempty"`

	// HandBackAfter is how long a pod may be unschedulable remotely before it fails, for its controller to try elsewhere.
	// +kubebuilder:default="2m"
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s')",message="must be a duration such as 30s or 5m"
	HandBackAfter *metav1.Duration `json:"handBackAfter,omitempty"`

	// StorageClassMap names the remote class for a home class of Peerlet's. Without an entry, the remote's default is used.
	// +kubebuilder:validation:MaxProperties=64
	StorageClassMap map[string]string `json:"storageClassMap,omitempty"`

	// IngressClassMap names the remote class for the class of a published Ingress. Without an entry, the remote's default is used.
	// +kubebuilder:validation:MaxProperties=64
	IngressClassMap map[string]string `json:"ingressClassMap,omitempty"`

	// LoadBalancerClassMap is the same for the loadBalancerClass of a published Service.
	// +kubebuilder:validation:MaxProperties=64
	LoadBalancerClassMap map[string]string `json:"loadBalancerClassMap,omitempty"`

	// Labels go on the virtual node.
	Labels Labels `json:"labels,omitempty"`

	// Taints go on the virtual node, beside its own.
	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=key
	// +listMapKey=effect
	Taints []Taint `json:"taints,omitempty"`

	// NamespaceSelector limits which home namespaces may offload pods. Unset, all may. It is not consent.
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// NamespaceMap names the remote namespace of a home namespace. A change waits until the old one has no pods or volumes of ours.
	// +kubebuilder:validation:MaxProperties=1000
	// +kubebuilder:validation:XValidation:rule="self.all(k, size(k) <= 63 && k.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'))",message="keys must be namespace names"
	NamespaceMap map[string]NamespaceName `json:"namespaceMap,omitempty"`

	// PodSecurity is the level enforced in the remote namespaces that Peerlet creates.
	// +kubebuilder:default=baseline
	// +kubebuilder:validation:Enum=privileged;baseline;restricted
	PodSecurity string `json:"podSecurity,omitempty"`

	// OutageTolerance is how long a pod that runs to completion stays on a node that is not Ready. Unset, for ever.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="must be a duration such as 90m or 12h"
	OutageTolerance *metav1.Duration `json:"outageTolerance,omitempty"`

	// WithdrawalTimestamp ends the peering at that time, as deleting the offer does. Once begun, that is final.
	// +kubebuilder:validation:Pattern=`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$`
	// +kubebuilder:validation:Type=string
	WithdrawalTimestamp *metav1.Time `json:"withdrawalTimestamp,omitempty"`

	// PodDefaults is what the lender wants on the pods that it runs.
	PodDefaults PodDefaults `json:"podDefaults,omitzero"`
}

// Excludes says why the pods and claims of a home namespace may not go to this peer. It is empty if they may.
func (s *ResourceOfferSpec) Excludes(namespace *corev1.Namespace) string {
	if s.NamespaceSelector == nil {
		return ""
	}
	selector, err := metav1.LabelSelectorAsSelector(s.NamespaceSelector)
	if err != nil {
		return "the offer's namespaceSelector is invalid: " + err.Error()
	}
	if namespace == nil || !selector.Matches(labels.Set(namespace.Labels)) {
		return "the offer admits only namespaces with " + selector.String() + "; label the namespace so"
	}
	return ""
}

// SecretKey names one value of a Secret.
type SecretKey struct {
	// Name is the Secret's name.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// Key is the key in its data.
	// +kubebuilder:default=kubeconfig
	Key string `json:"key,omitempty"`
}

// Quota is an upper bound on resources.
type Quota struct {
	// Hard is the most of each resource to offer, under a node's names (cpu) or a quota's (requests.cpu).
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule="self.all(k, type(self[k]) == int ? self[k] >= 0 : !self[k].startsWith('-'))",message="must not be negative"
	Hard map[corev1.ResourceName]resource.Quantity `json:"hard,omitempty"`
}

// Labels is a set of labels.
// +kubebuilder:validation:MaxProperties=64
// +kubebuilder:validation:XValidation:rule="self.all(k, k.matches('^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))",message="keys must be label names"
type Labels map[string]LabelValue

// Strings returns the labels as the core API has them.
func (l Labels) Strings() map[string]string {
	out := make(map[string]string, len(l))
	for key, value := range l {
		out[key] = string(value)
	}
	return out
}

// LabelValue is the value of a label or taint.
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$`
type LabelValue string

// NamespaceName is the name of a namespace.
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
type NamespaceName string

// LabelName is the key of a label or taint.
// +kubebuilder:validation:MaxLength=317
// +kubebuilder:validation:Pattern=`^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$`
type LabelName string

// Taint is a node taint.
type Taint struct {
	// Key is the taint's key.
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$`
	Key string `json:"key"`
	// Value is the taint's value.
	Value LabelValue `json:"value,omitempty"`
	// Effect is what happens to pods that do not tolerate it.
	// +kubebuilder:validation:Enum=NoSchedule;PreferNoSchedule;NoExecute
	Effect corev1.TaintEffect `json:"effect"`
}

// PodDefaults is added to every remote pod. Labels and annotations follow changes; the rest applies to new pods.
type PodDefaults struct {
	// Tolerations are added to the pod's, and make the remote nodes that they tolerate count as capacity.
	// +kubebuilder:validation:MaxItems=64
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// Labels are added to the pod's, and win over them.
	Labels Labels `json:"labels,omitempty"`
	// Annotations are added to the pod's, and win over them.
	Annotations map[string]string `json:"annotations,omitempty"`
	// ImagePullSecrets name Secrets that the lender keeps in the remote namespace.
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	// RuntimeClassName is a remote RuntimeClass. A pod that names another is refused.
	RuntimeClassName string `json:"runtimeClassName,omitempty"`
	// PriorityClassName is a remote PriorityClass.
	PriorityClassName string `json:"priorityClassName,omitempty"`
	// SchedulerName is a remote scheduler.
	SchedulerName string `json:"schedulerName,omitempty"`
}

// The conditions of an offer.
const (
	// OfferReady is True while the remote answers and its capacity is known.
	OfferReady = "Ready"
	// OfferCredentialsAccepted is False while the newest kubeconfig cannot be used.
	OfferCredentialsAccepted = "CredentialsAccepted"
	// OfferWithdrawn is False while a withdrawal is under way and True after it. Before, it is absent.
	OfferWithdrawn = "Withdrawn"
)

// ResourceOfferStatus is what Peerlet found.
type ResourceOfferStatus struct {
	// Conditions are Ready, CredentialsAccepted and Withdrawn.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// RemoteClusterID is the UID of the remote's kube-system, or "unreadable". Credentials for another cluster are refused.
	RemoteClusterID string `json:"remoteClusterID,omitempty"`

	// RemoteAuthorities are digests of the keys of the remote's root CAs. They identify it where the UID cannot be read.
	RemoteAuthorities []string `json:"remoteAuthorities,omitempty"`

	// Namespaces gives the remote namespace of each home namespace that has had offloaded pods.
	Namespaces map[string]string `json:"namespaces,omitempty"`

	// TunnelParts is true from before the parts of a tunnel are deployed until the last of them is removed.
	TunnelParts bool `json:"tunnelParts,omitempty"`

	// Terms are what the remote is known to ask of pods. A pod that falls short stays home under allow and burst.
	Terms Terms `json:"terms,omitzero"`

	// Groups has what is on offer now, for each virtual node.
	// +listType=map
	// +listMapKey=name
	Groups []Group `json:"groups,omitempty"`
}

// Terms are what the lender's grant, rights and quotas ask.
type Terms struct {
	// Namespaces, if any, are the only home namespaces that have a place there.
	Namespaces []string `json:"namespaces,omitempty"`
	// PodSecurity is the level in force: the offer's, or the grant's if that is stricter.
	PodSecurity string `json:"podSecurity,omitempty"`
	// Required lists what a quota makes every container state, such as requests.cpu.
	Required []string `json:"required,omitempty"`
}

// Group is the remote nodes behind one virtual node.
type Group struct {
	// Name is the virtual node's name.
	Name string `json:"name"`
	// Resources is what is on offer.
	Resources corev1.ResourceList `json:"resources,omitempty"`
	// Allocatable is set for a while after a hand-back, to what our pods request plus the largest gap on any remote node.
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
	// Selector has the group's value of each groupBy label. An empty one stands for no such label, too.
	Selector map[string]string `json:"selector,omitempty"`
	// Retiring says that the group has no remote nodes any more. Its virtual node goes once its pods have ended.
	Retiring bool `json:"retiring,omitempty"`
	// Labels are the groupBy labels, and the zone, region, instance type, architecture and OS where all the nodes agree.
	Labels map[string]string `json:"labels,omitempty"`
	// Taints are those that all the nodes have, if the offer has groupBy.
	Taints []Taint `json:"taints,omitempty"`
	// Pressures lists the pressure conditions that every usable remote node reports.
	Pressures []corev1.NodeConditionType `json:"pressures,omitempty"`
}

// Group returns the group of the named virtual node, or nil.
func (o *ResourceOffer) Group(node string) *Group {
	if i := slices.IndexFunc(o.Status.Groups, func(g Group) bool { return g.Name == node }); i >= 0 {
		return &o.Status.Groups[i]
	}
	return nil
}

// Withdrawing reports whether the peering has begun to end.
func (o *ResourceOffer) Withdrawing(now time.Time) bool {
	at := o.Spec.WithdrawalTimestamp
	return o.DeletionTimestamp != nil || at != nil && !at.After(now) || meta.FindStatusCondition(o.Status.Conditions, OfferWithdrawn) != nil
}

// ResourceOfferList is a list of offers.
// +kubebuilder:object:root=true
type ResourceOfferList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ResourceOffer `json:"items"`
}
