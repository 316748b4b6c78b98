package cli

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
)

const kubeconfigKey = "kubeconfig"

func (o *options) secretFor(kubeconfig cluster.Kubeconfig) (*corev1.Secret, error) {
	data, err := kubeconfig.Bytes()
	if err == nil {
		_, err = cluster.Parse(data, o.trustSecrets)
	}
	if err != nil {
		return nil, fmt.Errorf("remote kubeconfig: %w; `virtual-kubelet grant` prints one that works", err)
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: o.nodeName + "-kubeconfig", Labels: map[string]string{v1alpha1.LabelPeering: o.nodeName}},
		Data:       map[string][]byte{kubeconfigKey: data},
	}, nil
}

// forPods returns the Secret for a process in a pod, to which a loopback address, as in kind's kubeconfigs, is no use.
func (o *options) forPods(ctx context.Context, kubeconfig cluster.Kubeconfig) (*corev1.Secret, error) {
	connection, err := cluster.Connect(ctx, kubeconfig.Config)
	if err != nil {
		return nil, err
	}
	if connection.Loopback() {
		address, err := connection.Advertised(ctx)
		if err != nil {
			return nil, fmt.Errorf("remote cluster: pods cannot use %s, and %w; put an address that they can reach in the kubeconfig (grant takes --server)", kubeconfig.Config.Host, err)
		}
		fmt.Fprintf(o.stderr, "Pods cannot use %s, so the stored kubeconfig has the address that the cluster advertises, %s.\n", kubeconfig.Config.Host, address)
		kubeconfig = kubeconfig.At("https://" + address)
	}
	return o.secretFor(kubeconfig)
}

// store writes the Secret before the offer that names it, and then lets the offer own it, so that it goes with that.
func (o *options) store(ctx context.Context, h *home.Cluster, secret *corev1.Secret) error {
	if err := h.Install(ctx); err != nil {
		return err
	}
	secrets := h.CoreV1().Secrets(h.Namespace)
	stored, err := secrets.Create(ctx, secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		if stored, err = secrets.Get(ctx, secret.Name, metav1.GetOptions{}); err == nil && stored.Labels[v1alpha1.LabelPeering] != o.nodeName {
			return fmt.Errorf("there is a Secret %s that peer did not make; delete it, or choose another name for the peer", secret.Name)
		}
	}
	if err != nil {
		return err
	}
	offer, err := o.ensurePeering(ctx, h, &v1alpha1.SecretKey{Name: secret.Name, Key: kubeconfigKey})
	if err != nil {
		return err
	}
	stored.Data = secret.Data
	stored.OwnerReferences = []metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: "ResourceOffer", Name: offer.Name, UID: offer.UID}}
	_, err = secrets.Update(ctx, stored, metav1.UpdateOptions{})
	return err
}
