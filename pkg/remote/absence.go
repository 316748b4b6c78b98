package remote

import (
	"io"
	"net/http"
	"regexp"
	"strings"
)

// namespaced splits a path into the server's prefix, the namespace, and all that follows the resource.
var namespaced = regexp.MustCompile(`^(.*?)/(?:api|apis/[^/]+)/v1/namespaces/([^/]+)/[^/]+(/.+)?$`)

// absence answers for a deleted namespace as the API server would answer an administrator. Rights in a namespace go
// with it, and a denial would leave its pods neither present nor absent for ever.
type absence struct{ next http.RoundTripper }

func (a absence) WrappedRoundTripper() http.RoundTripper { return a.next }

func (a absence) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := a.next.RoundTrip(request)
	// A watch stays denied, which makes its cache list again at a slow pace.
	if err != nil || response.StatusCode != http.StatusForbidden || request.URL.Query().Has("watch") || request.Header.Get("Upgrade") != "" {
		return response, err
	}
	path := namespaced.FindStringSubmatch(request.URL.Path)
	if path == nil {
		return response, nil
	}
	probe := request.Clone(request.Context())
	probe.Method, probe.Body, probe.GetBody, probe.ContentLength = http.MethodGet, nil, nil, 0
	probe.URL.Path, probe.URL.RawPath, probe.URL.RawQuery = path[1]+"/api/v1/namespaces/"+path[2], "", ""
	answer, err := a.next.RoundTrip(probe)
	if err != nil {
		return response, nil //nolint:nilerr // the denial stands
	} else if answer.StatusCode != http.StatusNotFound {
		answer.Body.Close()
		return response, nil
	}
	response.Body.Close()
	if path[3] == "" && request.Method != http.MethodPost {
		answer.Body.Close()
		answer.StatusCode, answer.Header, answer.ContentLength = http.StatusOK, http.Header{"Content-Type": {"application/json"}}, -1
		answer.Body = io.NopCloser(strings.NewReader("{}")) // an empty list of any kind
	}
	return answer, nil
}
