package reflector

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func (s *scope) secret(name string) source[*corev1.Secret] {
	return original(s, name, s.Reflector.secrets, s.home.CoreV1().Secrets(s.n.Home), func(home *corev1.Secret) *corev1.Secret {
		// A kubelet needs the type only of pull secrets. Others can make the remote act: it would fill a
		// service-account Secret with a token of its own.
		if home.Type == corev1.SecretTypeDockerConfigJson || home.Type == corev1.SecretTypeDockercfg || home.Type == corev1.SecretTypeTLS {
			return &corev1.Secret{Type: home.Type, Data: home.Data}
		}
		return &corev1.Secret{Type: corev1.SecretTypeOpaque, Data: home.Data}
	})
}

func mergeSecret(into, want *corev1.Secret) bool {
	into.Data = want.Data
	return into.Type == want.Type && !ptr.Deref(into.Immutable, false)
}
