package podreflector

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

// destination is what a remote pod depends on besides its home pod.
type destination struct {
	node, nodeIP string
	namespace    string
	labels       map[string]string
	owner        []metav1.OwnerReference
	offer        *v1alpha1.ResourceOfferSpec
	pins         []corev1.HostAlias
	// dns is the tunnel's name server, for a pod that is to use it.
	dns *v1alpha1.DNS
	// group is the selector of the virtual node's remote nodes, and claims the remote claim of each volume that has one.
	group, claims map[string]string
	// homeNamespaces names the home namespaces that match.
	homeNamespaces func(labels.Selector) []string
}

// translate returns the remote pod for a home pod. It copies the whole spec, and rewrites what speaks of home.
func translate(home *corev1.Pod, to destination) *corev1.Pod {
	twin := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: home.Name, Namespace: to.namespace, OwnerReferences: to.owner},
		Spec:       *home.Spec.DeepCopy(),
	}
	applyMetadata(twin, home, to)
	twin.Annotations[annotationImages], twin.Annotations[annotationResources] = imagesOf(home), resourcesOf(home)

	spec, defaults := &twin.Spec, &to.offer.PodDefaults
	spec.EphemeralContainers = nil // they can only be added later
	if to.dns != nil {
		twin.Annotations[v1alpha1.AnnotationTunnelDNS] = to.dns.Address
		spec.DNSPolicy, spec.DNSConfig, to.pins = corev1.DNSNone, resolver(home, to.dns), nil
	}
	translateReferences(spec, home, twin, to)
	translatePlacement(spec, home, to)
	for i, volume := range spec.Volumes {
		if claim, ok := to.claims[volume.Name]; ok {
			readOnly := volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ReadOnly
			spec.Volumes[i].VolumeSource = corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim, ReadOnly: readOnly}}
		}
	}
	spec.ServiceAccountName, spec.DeprecatedServiceAccount, spec.AutomountServiceAccountToken = "", "", new(false)
	spec.ImagePullSecrets = append(spec.ImagePullSecrets, defaults.ImagePullSecrets...)
	if defaults.RuntimeClassName != "" {
		spec.RuntimeClassName = &defaults.RuntimeClassName
	}
	for _, pin := range to.pins {
		// The pod's own aliases win, as they would over DNS.
		pin.Hostnames = slices.DeleteFunc(slices.Clone(pin.Hostnames), func(name string) bool {
			return slices.ContainsFunc(home.Spec.HostAliases, func(own corev1.HostAlias) bool { return slices.Contains(own.Hostnames, name) })
		})
		if len(pin.Hostnames) > 0 {
			spec.HostAliases = append(spec.HostAliases, pin)
		}
	}
	return twin
}
