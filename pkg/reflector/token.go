package reflector

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
)

// A token Secret says when to renew it and what it held when written, so that a restart issues nothing anew.
const (
	annotationRenew  = v1alpha1.Prefix + "renew"
	annotationDigest = v1alpha1.Prefix + "digest"
)

// TokenSecret names the remote Secret with a pod's service-account tokens. The UID keeps it from a namesake's.
func TokenSecret(pod *corev1.Pod) string { return "peerlet-token-" + string(pod.UID) }

// TokenKey names one token in that Secret.
func TokenKey(token *corev1.ServiceAccountTokenProjection) string {
	return remote.Digest(token.Audience, strconv.FormatInt(tokenSeconds(token), 10))
}

func tokenSeconds(token *corev1.ServiceAccountTokenProjection) int64 {
	// The API server takes the default of 3607 as a request for a token that lasts a year.
	if seconds := ptr.Deref(token.ExpirationSeconds, 3607); seconds != 3607 {
		return seconds
	}
	return 3600
}

func digest(data map[string][]byte) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(data)) {
		parts = append(parts, key, string(data[key]))
	}
	return remote.Digest(parts...)
}

func (s *scope) tokens(pod *corev1.Pod, tokens map[string]*corev1.ServiceAccountTokenProjection) source[*corev1.Secret] {
	account := pod.Spec.ServiceAccountName
	bound := &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	fetch := func(ctx context.Context, present *corev1.Secret) (*corev1.Secret, time.Time, error) {
		now, want := time.Now(), &corev1.Secret{Type: corev1.SecretTypeOpaque, Data: map[string][]byte{}}
		if present != nil && present.Annotations[annotationDigest] == digest(present.Data) {
			if renew, err := time.Parse(time.RFC3339, present.Annotations[annotationRenew]); err == nil && renew.After(now) {
				want.Data = present.Data
				return want, renew, nil
			}
		}
		life := 48 * time.Hour
		for key, token := range tokens {
			request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(tokenSeconds(token)), BoundObjectRef: bound}}
			if token.Audience != "" {
				request.Spec.Audiences = []string{token.Audience}
			}
			issued, err := s.home.CoreV1().ServiceAccounts(s.n.Home).CreateToken(ctx, account, request, metav1.CreateOptions{})
			if err != nil {
				return nil, now, fmt.Errorf("issuing a token at home: %w", err)
			}
			want.Data[key] = []byte(issued.Status.Token)
			life = min(life, time.Duration(ptr.Deref(issued.Spec.ExpirationSeconds, tokenSeconds(token)))*time.Second)
		}
		// At half its life, where a kubelet waits for four fifths: the new one has a longer way to go.
		renew := now.Add(life / 2).Truncate(time.Second)
		want.Annotations = map[string]string{annotationRenew: renew.UTC().Format(time.RFC3339), annotationDigest: digest(want.Data)}
		return want, renew, nil
	}
	return source[*corev1.Secret]{version: constant, fetch: fetch}
}
