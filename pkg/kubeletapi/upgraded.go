package kubeletapi

import (
	"io"
	"net/http"
)

// upgraded is the remote's end of a stream, with its errors turned into an orderly end. The remote closes once it has
// sent all, while megabytes may still be on their way to the caller. The caller's next ping then fails, at which
// ReverseProxy would close both ends and drop them.
type upgraded struct{ halfCloser }

type halfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

func finishInOrder(response *http.Response) {
	if stream, ok := response.Body.(halfCloser); ok {
		response.Body = upgraded{stream}
	}
}

func (u upgraded) Read(buffer []byte) (int, error) {
	n, err := u.halfCloser.Read(buffer)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

func (u upgraded) Write(data []byte) (int, error) {
	_, _ = u.halfCloser.Write(data) // Read comes to the same end
	return len(data), nil
}
