package podreflector

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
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

// translateReferences points containers and volumes at the copies of what they refer to, and at the home API server.
func translateReferences(spec *corev1.PodSpec, home, twin *corev1.Pod, to destination) {
	reflector.Visitor{
		ConfigMap: func(name *string) { *name = reflector.ConfigMapName(*name) },
		Field: func(selector *corev1.ObjectFieldSelector) {
			if _, differs := homeValue(home, to, selector.FieldPath); differs {
				selector.FieldPath = "metadata.annotations['" + downwardKey(selector.FieldPath) + "']"
			}
		},
		Token: func(source *corev1.VolumeProjection) {
			token := source.ServiceAccountToken
			*source = corev1.VolumeProjection{Secret: &corev1.SecretProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: reflector.TokenSecret(home)},
				Items:                []corev1.KeyToPath{{Key: reflector.TokenKey(token), Path: token.Path, Mode: tokenMode(home)}},
			}}
		},
	}.Visit(spec)

	api := corev1.EnvFromSource{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: reflector.APIVariables}}}
	if remote.TunnelDNS(twin) {
		api.ConfigMapRef.Name = reflector.TunnelAPIVariables
	}
	for c := range reflector.Containers(spec) {
		c.EnvFrom = slices.Insert(c.EnvFrom, 0, api) // first, so that the container's own variables win
	}
}

// tokenMode keeps a token readable by whoever could read it on a real node. A kubelet gives the file to the pod's
// group or user there, whatever the volume's mode; a Secret's file can be given only to the group.
func tokenMode(home *corev1.Pod) *int32 {
	security := cmp.Or(home.Spec.SecurityContext, &corev1.PodSecurityContext{})
	if security.FSGroup != nil {
		return new(int32(0o600))
	}
	for c := range reflector.Containers(&home.Spec) {
		if security.RunAsUser != nil || c.SecurityContext != nil && c.SecurityContext.RunAsUser != nil {
			return new(int32(0o644))
		}
	}
	return nil
}
