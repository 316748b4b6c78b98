package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
)

const account = "/var/run/secrets/kubernetes.io/serviceaccount/"

// InCluster is the address that makes a WhoAmI call use the pod's environment, as client libraries do.
const InCluster = "$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT"

// whoami returns who the API server at the address takes the pod for. It trusts only the pod's own CA.
func whoami(ctx context.Context, address string) (string, error) {
	token, err := os.ReadFile(account + "token")
	if err != nil {
		return "", err
	}
	ca, err := os.ReadFile(account + "ca.crt")
	if err != nil {
		return "", err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+os.ExpandEnv(address)+"/apis/authentication.k8s.io/v1/selfsubjectreviews", strings.NewReader("{}"))
	if err != nil {
		return "", err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + string(token)}, "Content-Type": {"application/json"}}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusCreated {
		return "", fmt.Errorf("%s answers %s", address, response.Status)
	}
	var review struct {
		Status struct{ UserInfo struct{ Username string } }
	}
	err = json.NewDecoder(response.Body).Decode(&review)
	return review.Status.UserInfo.Username, err
}
