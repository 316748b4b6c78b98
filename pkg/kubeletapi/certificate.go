package kubeletapi

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509/pkix"
	"net"
	"sync"
	"sync/atomic"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/work"
)

// patience is how long a request may go unsigned before the node says so.
const patience = 10 * time.Second

// certificate is the serving certificate. Its key is never stored: each leader has its own address and asks anew.
type certificate struct {
	Config
	signed     atomic.Pointer[tls.Certificate]
	selfSigned func() (tls.Certificate, error)
}

func newCertificate(config Config) *certificate {
	return &certificate{Config: config, selfSigned: sync.OnceValues(func() (tls.Certificate, error) {
		chain, key, err := certutil.GenerateSelfSignedCertKey(config.NodeIP, nil, []string{config.Node})
		if err != nil {
			return tls.Certificate{}, err
		}
		return tls.X509KeyPair(chain, key)
	})}
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if c.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
		return &pair, err
	}
	if signed := c.signed.Load(); signed != nil && time.Now().Before(signed.Leaf.NotAfter) {
		return signed, nil
	}
	pair, err := c.selfSigned()
	return &pair, err
}

// keepSigned gets a certificate from the signer, and a new one at two thirds of its life, until ctx ends.
func (c *certificate) keepSigned(ctx context.Context) {
	for retry := time.Second; c.CertFile == "" && c.Signer != ""; {
		pair, err := c.request(ctx)
		delay := retry
		if err == nil {
			c.signed.Store(&pair)
			delay, retry = max(time.Minute, time.Until(pair.Leaf.NotAfter)*2/3), time.Second
		} else if ctx.Err() == nil {
			c.warn(err.Error())
			retry = min(4*retry, time.Hour)
		}
		if !work.Sleep(ctx, delay) {
			return
		}
	}
}

func (c *certificate) request(ctx context.Context) (none tls.Certificate, err error) {
	// A cluster deletes a request that has stayed pending, and an approved one after an hour.
	ctx, cancel := context.WithTimeout(klog.NewContext(ctx, klog.FromContext(ctx).V(2)), time.Hour)
	defer cancel()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return none, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return none, err
	}
	subject := &pkix.Name{CommonName: "system:node:" + c.Node, Organization: []string{"system:nodes"}}
	request, err := certutil.MakeCSR(key, subject, []string{c.Node}, []net.IP{net.ParseIP(c.NodeIP)})
	if err != nil {
		return none, err
	}
	usages := []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth}
	name, uid, err := csr.RequestCertificateWithContext(ctx, c.Home, request, "", c.Signer, nil, usages, key)
	if err != nil {
		return none, err
	}
	cause := "signer " + c.Signer + " has not signed request " + name + "; choose another with --csr-signer, or give --tls-cert-file"
	if err := c.approve(ctx, name); err != nil {
		cause = "request " + name + " waits for `kubectl certificate approve " + name + "`: " + err.Error()
	}
	defer time.AfterFunc(patience, func() { c.warn(cause) }).Stop()
	chain, err := csr.WaitForCertificate(ctx, c.Home, name, uid)
	if err != nil {
		return none, err
	}
	return tls.X509KeyPair(chain, keyPEM)
}

func (c *certificate) approve(ctx context.Context, name string) error {
	requests := c.Home.CertificatesV1().CertificateSigningRequests()
	request, err := requests.Get(ctx, name, metav1.GetOptions{})
	if err != nil || len(request.Status.Conditions) > 0 {
		return err
	}
	request.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "PeerletApproved", Message: "the serving certificate of virtual node " + c.Node,
	}}
	_, err = requests.UpdateApproval(ctx, name, request, metav1.UpdateOptions{})
	return err
}

func (c *certificate) warn(cause string) {
	// `kubectl describe node` finds the events whose UID is the node's name, as a kubelet's are.
	node := &corev1.ObjectReference{Kind: "Node", Name: c.Node, UID: types.UID(c.Node)}
	c.Events.Event(node, corev1.EventTypeWarning, "CertificateNotSigned",
		"The kubelet API has no signed certificate, so logs and exec fail if the API server verifies kubelets: "+cause)
}
