package kubeletapi

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	certutil "k8s.io/client-go/util/cert"

	"peerlet.dev/peerlet/pkg/home"
)

// verdictLife is how long a caller's identity and rights are remembered once confirmed.
const verdictLife = 30 * time.Second

var errUnauthenticated = errors.New("no valid client certificate or token")

// guard has the home cluster say who a caller is and what they may do, as a kubelet does.
type guard struct {
	Config
	users, allowed *cache.LRUExpireCache
	// reviews keeps strangers' tokens from flooding the home API server.
	reviews *rate.Limiter
}

func newGuard(config Config) guard {
	return guard{config, cache.NewLRUExpireCache(256), cache.NewLRUExpireCache(256), rate.NewLimiter(10, 20)}
}

// require admits callers who have the verb on any of these subresources of the node.
func (g guard) require(verb string, next http.Handler, subresources ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, err := g.authenticate(r)
		allowed := false
		for i := 0; err == nil && !allowed && i < len(subresources); i++ {
			allowed, err = g.authorize(r.Context(), user, verb, subresources[i])
		}
		switch {
		case errors.Is(err, errUnauthenticated):
			http.Error(w, "Unauthorized: "+err.Error(), http.StatusUnauthorized)
		case err != nil:
			http.Error(w, "the home cluster cannot check the caller: "+err.Error(), http.StatusServiceUnavailable)
		case !allowed:
			http.Error(w, fmt.Sprintf("Forbidden: %s may not %s nodes/%s of %s", user.Username, verb, subresources[0], g.Node), http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (g guard) authenticate(r *http.Request) (authenticationv1.UserInfo, error) {
	if chain := r.TLS.PeerCertificates; len(chain) > 0 {
		roots, err := g.clientCAs(r.Context())
		if err != nil {
			return authenticationv1.UserInfo{}, err
		}
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
		for _, intermediate := range chain[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		if _, err := chain[0].Verify(options); err == nil && chain[0].Subject.CommonName != "" {
			subject := chain[0].Subject
			return authenticationv1.UserInfo{Username: subject.CommonName, Groups: append([]string{"system:authenticated"}, subject.Organization...)}, nil
		}
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || token == "" {
		return authenticationv1.UserInfo{}, errUnauthenticated
	}
	return g.bearer(r.Context(), token)
}

func (g guard) bearer(ctx context.Context, token string) (none authenticationv1.UserInfo, err error) {
	digest := sha256.Sum256([]byte(token))
	if user, known := g.users.Get(digest); known {
		return user.(authenticationv1.UserInfo), nil
	}
	// With a deadline the limiter refuses at once, instead of running up a debt that outlasts the flood.
	turn, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if err := g.reviews.Wait(turn); err != nil {
		return none, err
	}
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	if review, err = g.Home.AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{}); err != nil {
		return none, err
	} else if !review.Status.Authenticated {
		return none, errUnauthenticated
	}
	g.users.Add(digest, review.Status.User, verdictLife)
	return review.Status.User, nil
}

// clientCAs never returns a nil pool, which would mean the system's roots.
func (g guard) clientCAs(ctx context.Context) (*x509.CertPool, error) {
	if g.ClientCAFile != "" {
		return certutil.NewPool(g.ClientCAFile)
	}
	published, pool := g.Home.Authentication(), x509.NewCertPool()
	if err := published.Wait(ctx); err != nil {
		return nil, err
	}
	if configMap := published.Get(metav1.NamespaceSystem, home.AuthenticationConfigMap); configMap != nil {
		pool.AppendCertsFromPEM([]byte(configMap.Data["client-ca-file"]))
	}
	return pool, nil
}

func (g guard) authorize(ctx context.Context, user authenticationv1.UserInfo, verb, subresource string) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Version: "v1", Resource: "nodes", Subresource: subresource, Name: g.Node},
	}}
	for key, values := range user.Extra {
		review.Spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	question, err := review.Spec.Marshal()
	if err != nil {
		return false, err
	}
	if _, known := g.allowed.Get(string(question)); known {
		return true, nil
	}
	if review, err = g.Home.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{}); err != nil {
		return false, err
	}
	if review.Status.Allowed {
		g.allowed.Add(string(question), true, verdictLife)
	}
	return review.Status.Allowed, nil
}
