package kit

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Interceptor stands between a request and the API server, which is next.
type Interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Proxy is a way to an API server, on loopback, that a test can break. All who use it act as the test does.
type Proxy struct {
	// Kubeconfig leads through the proxy, with the token "valid".
	Kubeconfig string

	server      *httptest.Server
	interceptor atomic.Pointer[Interceptor]

	mu    sync.Mutex
	mode  mode
	links map[*link]struct{}
}

type mode int

const (
	open mode = iota
	resetting
	silent
)

// NewProxy starts a proxy that lasts as long as the spec or container.
func NewProxy(to *Cluster) *Proxy {
	p := &Proxy{links: map[*link]struct{}{}}
	upgradable := rest.CopyConfig(to.Config)
	upgradable.NextProtos = []string{"http/1.1"}
	plain, upgrading := forward(to.Config), forward(upgradable)
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A client stops sending at a refusal, and a reverse proxy that still reads from it then never ends the reply.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next := plain
		if r.Header.Get("Upgrade") != "" {
			next = upgrading
		}
		if intercept := p.interceptor.Load(); intercept != nil && *intercept != nil {
			(*intercept)(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}))
	p.server.EnableHTTP2, p.server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	p.server.Listener = gate{p.server.Listener, p}
	p.server.StartTLS()
	DeferCleanup(func() {
		p.Cut()
		p.server.Close()
	})
	p.Kubeconfig = filepath.Join(GinkgoT().TempDir(), "kubeconfig")
	Expect(clientcmd.WriteToFile(p.Config("valid"), p.Kubeconfig)).To(Succeed())
	return p
}

func forward(config *rest.Config) http.Handler {
	target := Must(url.Parse(config.Host))
	return &httputil.ReverseProxy{
		Transport: Must(rest.TransportFor(config)), FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Authorization")
		},
	}
}

// Config returns a kubeconfig for the proxy. Only an interceptor looks at the token.
func (p *Proxy) Config(token string) clientcmdapi.Config {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	return clientcmdapi.Config{
		CurrentContext: "proxy",
		Contexts:       map[string]*clientcmdapi.Context{"proxy": {Cluster: "proxy", AuthInfo: "proxy"}},
		Clusters:       map[string]*clientcmdapi.Cluster{"proxy": {Server: p.server.URL, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"proxy": {Token: token}},
	}
}

// Intercept puts the interceptor before every new request, or with nil takes it away.
func (p *Proxy) Intercept(interceptor Interceptor) { p.interceptor.Store(&interceptor) }

// Refuse answers as an API server does that fails with the code.
func Refuse(w http.ResponseWriter, code int) {
	status := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "injected fault", 0, false).ErrStatus
	status.APIVersion, status.Kind = "v1", "Status"
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(status)
}

// Cut closes every connection, old and new.
func (p *Proxy) Cut() { p.set(resetting) }

// BlackHole drops all traffic without a word. The connections that it touches stay dead after Heal, as behind a NAT.
func (p *Proxy) BlackHole() { p.set(silent) }

// Heal lets new connections through.
func (p *Proxy) Heal() { p.set(open) }

func (p *Proxy) set(to mode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mode = to
	for l := range p.links {
		p.apply(l)
	}
}

func (p *Proxy) apply(l *link) {
	switch p.mode {
	case resetting:
		_ = l.Conn.Close()
	case silent:
		l.dead.Store(true)
	case open:
	}
}

type gate struct {
	net.Listener
	proxy *Proxy
}

func (g gate) Accept() (net.Conn, error) {
	conn, err := g.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l := &link{Conn: conn, proxy: g.proxy}
	g.proxy.mu.Lock()
	defer g.proxy.mu.Unlock()
	g.proxy.links[l] = struct{}{}
	g.proxy.apply(l)
	return l, nil
}

type link struct {
	net.Conn
	proxy *Proxy
	dead  atomic.Bool
}

func (l *link) Read(buffer []byte) (int, error) {
	for {
		if n, err := l.Conn.Read(buffer); err != nil || !l.dead.Load() {
			return n, err
		}
	}
}

func (l *link) Write(data []byte) (int, error) {
	if l.dead.Load() {
		return len(data), nil
	}
	return l.Conn.Write(data)
}

func (l *link) Close() error {
	l.proxy.mu.Lock()
	defer l.proxy.mu.Unlock()
	delete(l.proxy.links, l)
	return l.Conn.Close()
}
