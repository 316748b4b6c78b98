package kubeletapi

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

func TestKubeletAPI(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "kubeletapi")
}

// closedRemote has output left to read, and resets the connection at a write.
type closedRemote struct {
	*io.PipeReader
	written chan struct{}
}

func (r closedRemote) CloseWrite() error { return nil }

func (r closedRemote) Write([]byte) (int, error) {
	r.written <- struct{}{}
	return 0, syscall.EPIPE
}

func (r closedRemote) RoundTrip(request *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusSwitchingProtocols, ProtoMajor: 1, ProtoMinor: 1, Header: streamHeaders(request.Header), Body: r}, nil
}

var _ = It("delivers the end of a stream whose remote has closed, though the caller still pings", func(ctx SpecContext) {
	output, rest := io.Pipe()
	remote := closedRemote{output, make(chan struct{}, 1)}
	server := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: remote, ModifyResponse: asKubelet})
	defer server.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, nil)
	Expect(err).NotTo(HaveOccurred())
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
	response, err := server.Client().Do(request)
	Expect(err).NotTo(HaveOccurred())
	defer response.Body.Close()

	for range 2 {
		Expect(response.Body.(io.Writer).Write([]byte("ping"))).To(Equal(4))
		Eventually(remote.written).WithTimeout(time.Minute).Should(Receive())
	}
	Expect(rest.Write([]byte("the end"))).To(Equal(7))
	rest.CloseWithError(syscall.ECONNRESET)
	Expect(io.ReadAll(response.Body)).To(BeEquivalentTo("the end"))
})
