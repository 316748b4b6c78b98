package podreflector

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
)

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
		// Some clusters' webhooks put their own API server into a container that does not name this variable.
		const host = "KUBERNETES_SERVICE_HOST"
		if !slices.ContainsFunc(c.Env, func(env corev1.EnvVar) bool { return env.Name == host }) {
			c.Env = append(c.Env, corev1.EnvVar{Name: host, Value: "$(" + host + ")"})
		}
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
