package reflector

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// ConfigMapName returns the remote name of a home ConfigMap. It differs where every namespace has one of its own.
func ConfigMapName(home string) string {
	switch home {
	case "kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert", remote.Anchor, APIVariables, TunnelAPIVariables:
		return "peerlet-home-" + home
	}
	return home
}

// original is the source of a copy of a home object. The copy gets no labels or annotations: they can hold secret
// values, and mean something else to the lender's controllers.
func original[T live.Resource](s *scope, name string, stamps func() *live.Cache[*live.Stamp], from client[T], content func(T) T) source[T] {
	return source[T]{
		version: func() string {
			if stamp := stamps().Get(s.n.Home, name); stamp != nil {
				return stamp.GetResourceVersion()
			}
			return ""
		},
		fetch: func(ctx context.Context, _ T) (want T, never time.Time, err error) {
			object, err := from.Get(ctx, name, metav1.GetOptions{})
			if err == nil {
				want = content(object)
			}
			return want, never, cluster.IgnoreNotFound(err)
		},
	}
}

// Copies are mutable, so that pods see an immutable original that has been created again.
func (s *scope) configMap(name string) source[*corev1.ConfigMap] {
	return original(s, name, s.Reflector.configMaps, s.home.CoreV1().ConfigMaps(s.n.Home), func(home *corev1.ConfigMap) *corev1.ConfigMap {
		return &corev1.ConfigMap{Data: home.Data, BinaryData: home.BinaryData}
	})
}

func mergeConfigMap(into, want *corev1.ConfigMap) bool {
	into.Data, into.BinaryData = want.Data, want.BinaryData
	return !ptr.Deref(into.Immutable, false)
}
