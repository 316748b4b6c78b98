// Whoami is the in-cluster client that the end-to-end suite copies into pods. It prints who the API server at the given
// address takes the pod for, and trusts only the pod's own CA.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"
)

const account = "/var/run/secrets/kubernetes.io/serviceaccount/"

func main() {
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(address string) error {
	token, err := os.ReadFile(account + "token")
	if err != nil {
		return err
	}
	ca, err := os.ReadFile(account + "ca.crt")
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	request, err := http.NewRequest(http.MethodPost, "https://"+address+"/apis/authentication.k8s.io/v1/selfsubjectreviews", strings.NewReader("{}"))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + string(token)}, "Content-Type": {"application/json"}}
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusCreated {
		return fmt.Errorf("%s answers %s", address, response.Status)
	}
	var review struct {
		Status struct{ UserInfo struct{ Username string } }
	}
	err = json.NewDecoder(response.Body).Decode(&review)
	fmt.Println(review.Status.UserInfo.Username)
	return err
}
