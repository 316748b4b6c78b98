package podreflector

import (
	"context"
	"errors"
	"io"
	"net"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clientrest "k8s.io/client-go/rest"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

var _ = DescribeTable("A failed create is known not to have landed", func(err error, known bool) {
	Expect(rejected(err)).To(Equal(known))
},
	Entry("when it is forbidden", apierrors.NewForbidden(corev1.Resource("pods"), "job", errors.New("quota")), true),
	Entry("when the API server turns it away", apierrors.NewTooManyRequests("", 1), true),
	Entry("when it was never sent", errUnsent, true),
	Entry("but not after any other 429", apierrors.NewTooManyRequests("", 0), false),
	Entry("nor after a server's timeout", apierrors.NewTimeoutError("", 1), false),
	Entry("nor after our own", context.DeadlineExceeded, false),
	Entry("nor when the connection broke", io.ErrUnexpectedEOF, false),
)

var _ = DescribeTable("A create that fails at a server", func(serve func(net.Conn), scheme string, known bool) {
	listener := kit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serve(conn)
			conn.Close()
		}
	}()
	connection := kit.Must(cluster.Connect(GinkgoT().Context(), &clientrest.Config{Host: scheme + "://" + listener.Addr().String()}))
	j := &job{Reflector: &Reflector{Config: Config{Remote: &remote.Cluster{Connection: connection}}}, n: &remote.Namespace{Name: "team"}}
	_, err := j.send(GinkgoT().Context(), &corev1.Pod{}, nil)
	Expect(err).To(HaveOccurred())
	Expect(rejected(err)).To(Equal(known), err.Error())
},
	Entry("has not landed if the handshake broke", func(net.Conn) {}, "https", true),
	Entry("may have if the request was read", func(conn net.Conn) { _, _ = conn.Read(make([]byte, 1)) }, "http", false),
)
