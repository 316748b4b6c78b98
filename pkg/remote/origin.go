package remote

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

// Origin is whose a remote object is: a home cluster, and one of its peerings.
type Origin struct{ HomeID, Peering string }

// Digest returns a short name for some text, safe in names and labels. Digests are stored, so it may never change.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:8])
}

// ID returns the value of the origin label.
func (o Origin) ID() string { return Digest(o.HomeID, o.Peering) }

// Labels returns the labels of all that we make for a home namespace.
func (o Origin) Labels(home string) map[string]string {
	return map[string]string{
		v1alpha1.LabelHomeCluster:   o.HomeID,
		v1alpha1.LabelPeering:       o.Peering,
		v1alpha1.LabelOrigin:        o.ID(),
		v1alpha1.LabelHomeNamespace: home,
	}
}

// Owns reports whether we made the object for that home namespace.
func (o Origin) Owns(object metav1.Object, home string) bool {
	labels := object.GetLabels()
	return labels[v1alpha1.LabelOrigin] == o.ID() && labels[v1alpha1.LabelHomeNamespace] == home
}

// Suffixed returns the remote namespace for a home namespace whose own name cannot be had.
func (o Origin) Suffixed(home string) string {
	room := validation.DNS1123LabelMaxLength - suffixLength - 1
	if len(home) > room {
		home = home[:room-suffixLength] + Digest(home)[:suffixLength]
	}
	return home + Suffix(o.ID())
}

const suffixLength = 6

// Suffix returns how Suffixed ends, for an origin's ID.
func Suffix(origin string) string { return "-" + origin[:suffixLength] }

// TunnelNamespace names the remote namespace for the parts of a home cluster's tunnels.
func TunnelNamespace(homeID string) string { return "peerlet-tunnel-" + Digest(homeID)[:8] }

// Twin names a second remote Service for a home Service, where the copy under its own name cannot serve every purpose.
func Twin(service string) string { return "peerlet-" + Digest(service) }

// APIService names the Service in a remote namespace that leads to the home API server. Its usual name adds no service
// links that a pod would not have at home.
func APIService(namespace string) string {
	if namespace == metav1.NamespaceDefault {
		return "peerlet-home-api"
	}
	return "kubernetes"
}
