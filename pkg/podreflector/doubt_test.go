package podreflector

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"peerlet.dev/peerlet/pkg/cluster"
)

var _ = DescribeTable("A failed create is known not to have landed", func(err error, known bool) {
	Expect(rejected(err)).To(Equal(known))
},
	Entry("when it is forbidden", apierrors.NewForbidden(corev1.Resource("pods"), "job", errors.New("quota")), true),
	Entry("when the API server turns it away", apierrors.NewTooManyRequests("", 1), true),
	Entry("when no connection was made", &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, true),
	Entry("when it was fenced", cluster.ErrFenced, true),
	Entry("but not after any other 429", apierrors.NewTooManyRequests("", 0), false),
	Entry("nor after a server's timeout", apierrors.NewTimeoutError("", 1), false),
	Entry("nor after our own", context.DeadlineExceeded, false),
	Entry("nor when the connection broke", io.ErrUnexpectedEOF, false),
)
