package webhook

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	admission "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/pod-security-admission/policy"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/work"
)

// maxTrusted is how many processes' certificates stay in the bundle, and so the most replicas that can serve at once.
const maxTrusted = 16

// Webhook is one process's end of the webhook. It has a certificate of its own, whose key is never stored.
type Webhook struct {
	// service leads to every replica. Without one, the API server calls this process at its address.
	service string

	namespace, address string
	pair               tls.Certificate
	security           policy.Evaluator
}

// New returns the webhook of a process at the IP and port. The Service in the namespace may be empty.
func New(namespace, service, ip string, port int) (*Webhook, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	security, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(10, 0, 0), IPAddresses: []net.IP{net.ParseIP(ip)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if template.Subject.CommonName = "peerlet-" + rand.Text(); service != "" {
		template.DNSNames = []string{service + "." + namespace + ".svc"}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &Webhook{service, namespace, net.JoinHostPort(ip, strconv.Itoa(port)), tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, security}, err
}

// Register keeps the home API server calling this process until ctx ends. Without a Service only one process may.
func (w *Webhook) Register(ctx context.Context, h *home.Cluster) {
	name, client := home.WebhookName(w.namespace), h.AdmissionregistrationV1().MutatingWebhookConfigurations()
	registered, loop := live.Watch[*admission.MutatingWebhookConfiguration](ctx, client, live.Named(name)), work.NewLoop(ctx, "webhook")
	registered.Subscribe(ctx, func(_, _ *admission.MutatingWebhookConfiguration) { loop.Wake() })
	certificate := pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: w.pair.Certificate[0]})
	// Once it trusts this process, the rest is left as it is: an administrator or a newer replica may have changed it.
	trusts := func(c *admission.MutatingWebhookConfiguration) bool {
		return c != nil && len(c.Webhooks) > 0 && bytes.Contains(c.Webhooks[0].ClientConfig.CABundle, certificate)
	}
	loop.Run(ctx, func(ctx context.Context) (err error) {
		if err := registered.Wait(ctx); err != nil {
			return err
		}
		switch present := registered.Get("", name).DeepCopy(); {
		case trusts(present):
		case w.service == "" && present != nil && present.Labels["app.kubernetes.io/name"] == "peerlet":
			// The chart's replicas serve it.
		case present != nil:
			present.Webhooks = w.webhooks(w.bundle(certificate, present))
			_, err = client.Update(ctx, present, metav1.UpdateOptions{})
		case w.service == "": // whoever made the Service makes and removes this too
			_, err = client.Create(ctx, &admission.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: w.webhooks(certificate)}, metav1.CreateOptions{})
		}
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})

	if w.service != "" {
		return
	}
	// A dead address would cost each matching pod the timeout. The cache may not have our last write.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cluster.ProbeTimeout)
	defer cancel()
	if list, err := client.List(ctx, metav1.ListOptions{FieldSelector: live.Named(name).Fields}); err == nil && len(list.Items) > 0 && trusts(&list.Items[0]) {
		_ = client.Delete(ctx, name, *metav1.NewRVDeletionPrecondition(list.Items[0].ResourceVersion)) // the next process replaces it
	}
}

func (w *Webhook) bundle(own []byte, present *admission.MutatingWebhookConfiguration) []byte {
	if w.service == "" || len(present.Webhooks) == 0 {
		return own
	}
	others, _ := certutil.ParseCertsPEM(present.Webhooks[0].ClientConfig.CABundle) // a damaged bundle trusts nobody
	kept, _ := certutil.EncodeCertificates(others[:min(len(others), maxTrusted-1)]...)
	return slices.Concat(own, kept)
}

func (w *Webhook) webhooks(bundle []byte) []admission.MutatingWebhook {
	hook := func(name, path, resource string, operator metav1.LabelSelectorOperator, policies []string, conditions ...string) admission.MutatingWebhook {
		client := admission.WebhookClientConfig{CABundle: bundle, URL: new("https://" + w.address + path)}
		if w.service != "" {
			client.URL, client.Service = nil, &admission.ServiceReference{Namespace: w.namespace, Name: w.service, Path: &path}
		}
		hook := admission.MutatingWebhook{
			Name: name + ".peerlet.dev", ClientConfig: client, AdmissionReviewVersions: []string{"v1"},
			FailurePolicy: new(admission.Ignore), TimeoutSeconds: new(int32(2)), SideEffects: new(admission.SideEffectClassNone),
			Rules: []admission.RuleWithOperations{{
				Operations: []admission.OperationType{admission.Create},
				Rule:       admission.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
			}},
			NamespaceSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: v1alpha1.LabelOffload, Operator: operator, Values: policies}}},
		}
		for _, condition := range conditions {
			hook.MatchConditions = append(hook.MatchConditions, admission.MatchCondition{Name: "needed", Expression: condition})
		}
		return hook
	}
	const unplaced = `!has(object.spec.nodeName) && !object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet')`
	blanket := fmt.Sprintf(`%s && object.spec.?tolerations.orValue([]).exists(t, !has(t.key)) && !object.spec.tolerations.exists(t, t.?key.orValue('') == %q)`, unplaced, v1alpha1.TaintKey)
	return []admission.MutatingWebhook{
		hook("offload", "/pods", "pods", metav1.LabelSelectorOpIn, v1alpha1.OffloadPolicies(), unplaced),
		hook("keep-home", "/pods", "pods", metav1.LabelSelectorOpNotIn, v1alpha1.OffloadPolicies(), blanket),
		hook("claims", "/claims", "persistentvolumeclaims", metav1.LabelSelectorOpIn, []string{v1alpha1.OffloadAlways}),
	}
}
