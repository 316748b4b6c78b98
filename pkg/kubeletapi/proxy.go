package kubeletapi

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"peerlet.dev/peerlet/pkg/reflector"
)

// proxy passes a stream's bytes to the remote API server, so every protocol and option works as it does there.
type proxy struct {
	Config
	transport http.RoundTripper
	server    *url.URL
	buffers   *buffers
}

func newProxy(config Config) (*proxy, error) {
	upgradable := rest.CopyConfig(config.Remote.Config)
	upgradable.NextProtos, upgradable.DisableCompression = []string{"http/1.1"}, true
	transport, err := rest.TransportFor(upgradable)
	if err != nil {
		return nil, err
	}
	return &proxy{config, transport, config.Remote.CoreV1().RESTClient().Get().URL(), &buffers{}}, nil
}

// to returns the handler for one subresource of pods.
func (p *proxy) to(subresource string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pod, container := p.Pods.Get(r.PathValue("namespace"), r.PathValue("pod")), r.PathValue("container")
		if pod == nil || container != "" && !hasContainer(pod, container) {
			http.Error(w, fmt.Sprintf("pod %q or its container is not on node %s", r.PathValue("pod"), p.Node), http.StatusNotFound)
			return
		}
		if err := p.Remote.Usable(); err != nil {
			http.Error(w, "remote cluster: "+err.Error(), http.StatusInternalServerError) // the API server hides the text of a 502 or 503
			return
		}
		twin := p.twin(pod)
		if twin == nil {
			http.Error(w, strings.TrimSuffix(fmt.Sprintf("pod %q has no copy in the remote cluster: %s", pod.Name, pod.Status.Message), ": "), http.StatusBadRequest)
			return
		}
		target := p.server.JoinPath("namespaces", twin.Namespace, "pods", twin.Name, subresource)
		target.RawQuery = remoteQuery(r.URL.Query(), container).Encode()
		(&httputil.ReverseProxy{
			Rewrite: func(request *httputil.ProxyRequest) {
				request.Out.URL, request.Out.Host, request.Out.Header = target, "", streamHeaders(request.Out.Header)
			},
			Transport: p.transport, FlushInterval: -1, BufferPool: p.buffers, ModifyResponse: asKubelet,
			ErrorLog: log.New(io.Discard, "", 0), // callers hang up all the time
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				http.Error(w, "remote cluster: "+err.Error(), http.StatusInternalServerError)
			},
		}).ServeHTTP(w, r)
	})
}

func hasContainer(pod *corev1.Pod, name string) bool {
	for c := range reflector.Containers(&pod.Spec) {
		if c.Name == name {
			return true
		}
	}
	return false
}

// remoteQuery turns a kubelet's parameters into an API server's.
func remoteQuery(query url.Values, container string) url.Values {
	out := url.Values{}
	for _, name := range []string{"follow", "previous", "timestamps", "sinceSeconds", "sinceTime", "tailLines", "limitBytes", "stream", "command", "tty"} {
		out[name] = query[name]
	}
	out["stdin"], out["stdout"], out["stderr"], out["ports"] = query["input"], query["output"], query["error"], query["port"]
	if container != "" {
		out.Set("container", container)
	}
	return out
}

// streamHeaders keeps only what negotiates a stream. A caller's credentials must not reach the remote.
func streamHeaders(header http.Header) http.Header {
	out := http.Header{}
	for name, values := range header {
		if name == "Connection" || name == "Upgrade" || name == "X-Stream-Protocol-Version" || strings.HasPrefix(name, "Sec-Websocket-") {
			out[name] = values
		}
	}
	return out
}

// asKubelet turns the API server's Status into the bare text that a kubelet would send, and lets a stream finish.
func asKubelet(response *http.Response) error {
	if response.StatusCode < http.StatusBadRequest {
		finishInOrder(response)
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	if err != nil {
		return err
	}
	status := metav1.Status{Message: string(body)}
	_ = json.Unmarshal(body, &status) // any other body is the message itself
	if response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
		// It is our credentials that failed, not the caller's.
		response.StatusCode, status.Message = http.StatusBadRequest, "the remote cluster refuses Peerlet: "+status.Message
	}
	err = response.Body.Close()
	response.Header = http.Header{"Content-Type": {"text/plain; charset=utf-8"}}
	response.Body, response.ContentLength = io.NopCloser(strings.NewReader(status.Message)), int64(len(status.Message))
	return err
}

const bufferSize = 64 << 10

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
