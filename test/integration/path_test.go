package integration

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/test/kit"
)

// path is the product's way to one API server. It records the requests, each as "METHOD /path?query".
type path struct {
	*kit.Proxy
	requests journal[string]
	fault    atomic.Pointer[kit.Interceptor]
	// token is the one that it accepts.
	token atomic.Pointer[string]
}

func newPath(to *kit.Cluster) *path {
	p := &path{Proxy: kit.NewProxy(to)}
	p.token.Store(new("valid"))
	p.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		p.requests.add(line(r))
		if r.Header.Get("Authorization") != "Bearer "+*p.token.Load() {
			kit.Refuse(w, http.StatusUnauthorized)
		} else if fault := p.fault.Load(); fault != nil {
			(*fault)(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	})
	return p
}

func line(r *http.Request) string { return r.Method + " " + r.URL.RequestURI() }

// Patterns of requests.
const (
	podCreates = `^POST .*/pods$`
	probes     = `^GET /api/v1/namespaces/kube-system$`
	// firstLists ends a pattern for the requests that fill a cache, whether or not the server streams lists. Watches are
	// no measure of caches: they are sent once a cache is full, and again whenever they end.
	firstLists = `\?.*(limit=500|sendInitialEvents=true)`
)

// on hands the requests that match the pattern to the interceptor, until mend or the next call.
func (p *path) on(pattern string, interceptor kit.Interceptor) {
	matches := regexp.MustCompile(pattern).MatchString
	p.fault.Store(new(kit.Interceptor(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		defer GinkgoRecover()
		defer ignoreAbort()
		if matches(line(r)) {
			interceptor(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	})))
}

// ignoreAbort keeps the panic with which a reverse proxy leaves a broken stream from failing the spec.
func ignoreAbort() {
	if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // a panic's value
		panic(cause)
	}
}

func (p *path) mend() {
	p.fault.Store(nil)
	p.Heal()
}

func refuse(code int) kit.Interceptor {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { kit.Refuse(w, code) }
}

// hold keeps requests waiting until the channel is closed, or for ever if it is nil.
func hold(until <-chan struct{}) kit.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		select {
		case <-until:
			next.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}
}

// mute lets a cache be filled by a list, and then tells it of no change.
func mute(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if r.URL.Query().Has("sendInitialEvents") {
		kit.Refuse(w, http.StatusBadRequest)
	} else {
		hold(nil)(w, r, next)
	}
}

// rewrite changes the object in a request, as a mutating webhook would.
func rewrite[T runtime.Object](edit func(T)) kit.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		o := kit.Must(runtime.Decode(scheme.Codecs.UniversalDeserializer(), kit.Must(io.ReadAll(r.Body)))).(T)
		edit(o)
		body := kit.Must(json.Marshal(o))
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		r.Header.Set("Content-Type", "application/json")
		next.ServeHTTP(w, r)
	}
}

// sent returns a function that lists the requests that match, from now on.
func (p *path) sent(pattern string) func() []string {
	from, matches := len(p.requests.all()), regexp.MustCompile(pattern).MatchString
	return func() []string {
		return slices.DeleteFunc(p.requests.all()[from:], func(request string) bool { return !matches(request) })
	}
}

// writes is sent for the requests that change a cluster, heartbeats aside.
func (p *path) writes() func() []string {
	sent := p.sent(`^(POST|PUT|PATCH|DELETE) `)
	return func() []string {
		return slices.DeleteFunc(sent(), func(request string) bool {
			return strings.Contains(request, "dryRun=") || strings.Contains(request, "accessreviews") || strings.HasPrefix(request, "PUT /apis/coordination.k8s.io/")
		})
	}
}

func (p *path) rest() *rest.Config { return kit.Must(cluster.Load(p.Kubeconfig, "")).Config }

func encode(config clientcmdapi.Config) []byte { return kit.Must(clientcmd.Write(config)) }

// replace swaps a file's content at once, so that no reader sees half of it.
func replace(file string, content []byte) string {
	Expect(os.WriteFile(file+".new", content, 0o700)).To(Succeed())
	Expect(os.Rename(file+".new", file)).To(Succeed())
	return file
}

func tempFile(content []byte) string {
	return replace(filepath.Join(GinkgoT().TempDir(), "file"), content)
}

// as returns a view of the cluster with only the rights.
func as(c *kit.Cluster, rights ...cluster.Right) *kit.Cluster {
	config, user := rest.CopyConfig(c.Config), unique("user")
	subjects, rules := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}}, map[string][]rbacv1.PolicyRule{}
	for _, right := range rights {
		rules[right.Namespace] = append(rules[right.Namespace], rbacv1.PolicyRule{
			Verbs: strings.Fields(right.Verbs), APIGroups: []string{right.Group}, Resources: []string{right.Resource}, ResourceNames: strings.Fields(right.Name),
		})
	}
	for namespace, rules := range rules {
		role := rbacv1.RoleRef{Kind: "ClusterRole", Name: create(c.RbacV1().ClusterRoles(), &rbacv1.ClusterRole{ObjectMeta: named(unique(user)), Rules: rules}).name}
		if namespace == "" {
			create(c.RbacV1().ClusterRoleBindings(), &rbacv1.ClusterRoleBinding{ObjectMeta: named(user), Subjects: subjects, RoleRef: role})
		} else {
			create(c.RbacV1().RoleBindings(namespace), &rbacv1.RoleBinding{ObjectMeta: named(user), Subjects: subjects, RoleRef: role})
		}
	}
	config.Impersonate.UserName = user
	connection := kit.Must(cluster.Connect(ctx, config))
	Eventually(func() ([]string, error) { return connection.Missing(ctx, rights...) }).Should(BeEmpty())
	return &kit.Cluster{Connection: connection}
}

// identify is the right to tell which cluster this is.
var identify = cluster.Right{Verbs: "get", Resource: "namespaces", Name: "kube-system"}
