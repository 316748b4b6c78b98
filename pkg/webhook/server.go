package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/storage"
)

// maxReview is twice the largest object that an API server takes.
const maxReview = 6 << 20

// Serve answers the home API server on the listener until ctx ends. It never denies: an error lets the object through
// unchanged. The cluster is nil while there is no connection.
func (w *Webhook) Serve(ctx context.Context, listener net.Listener, cluster func() *home.Cluster) {
	mux := http.NewServeMux()
	mux.Handle("POST /pods", review(cluster, w.patchPod))
	mux.Handle("POST /claims", review(cluster, patchClaim))
	server := &http.Server{
		Handler: http.MaxBytesHandler(mux, maxReview), ReadTimeout: 10 * time.Second, IdleTimeout: 90 * time.Second, ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{w.pair}},
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.ServeTLS(listener, "", "") // ends with that Close
}

// operation sets one field, as a step of a JSON patch.
type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

func set[T any](path string, value T) operation {
	text, _ := json.Marshal(value) // plain data
	return operation{"add", path, text}
}

func review[T any](cluster func() *home.Cluster, patch func(context.Context, *home.Cluster, string, *T) ([]operation, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var (
			exchange   admissionv1.AdmissionReview
			object     T
			operations []operation
		)
		h, err := cluster(), json.NewDecoder(r.Body).Decode(&exchange)
		if err == nil && (exchange.Request == nil || h == nil) {
			err = errors.New("not ready, or no request")
		}
		if err == nil {
			err = json.Unmarshal(exchange.Request.Object.Raw, &object)
		}
		if err == nil {
			operations, err = patch(r.Context(), h, exchange.Request.Namespace, &object)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		exchange.Response = &admissionv1.AdmissionResponse{UID: exchange.Request.UID, Allowed: true}
		if exchange.Request = nil; len(operations) > 0 {
			exchange.Response.Patch, _ = json.Marshal(operations) // plain data
			exchange.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(exchange) // fails only if the caller has gone
	})
}

func (w *Webhook) patchPod(ctx context.Context, h *home.Cluster, namespace string, pod *corev1.Pod) (operations []operation, err error) {
	f, err := gather(ctx, h, namespace)
	if err != nil {
		return nil, err
	}
	f.security = w.security
	placed := pod.DeepCopy()
	place(placed, f)
	if len(placed.Spec.Tolerations) != len(pod.Spec.Tolerations) {
		operations = append(operations, set("/spec/tolerations", placed.Spec.Tolerations))
	}
	if !equality.Semantic.DeepEqual(placed.Spec.Affinity, pod.Spec.Affinity) {
		operations = append(operations, set("/spec/affinity", placed.Spec.Affinity))
	}
	return operations, nil
}

// gather asks the API server for the namespace, whose label may be newer than our cache.
func gather(ctx context.Context, h *home.Cluster, name string) (f facts, err error) {
	if f.namespace, err = h.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{ResourceVersion: "0"}); err != nil {
		return f, err
	}
	if !slices.Contains([]string{v1alpha1.OffloadAllow, v1alpha1.OffloadBurst}, f.namespace.Labels[v1alpha1.LabelOffload]) {
		return f, nil
	}
	if err := live.Wait(ctx, h.Offers(), h.Tunnels(), h.Services(), h.Claims(), h.Classes()); err != nil {
		return f, err
	}
	for _, offer := range h.Offers().All() {
		f.peers = append(f.peers, peer{offer, h.Tunnel(offer.Name)})
	}
	f.services, f.service = h.Services().In(name), h.Services().Get
	f.remoteClass = func(class string) bool { return storage.Ours(h, class) }
	f.remoteClaim = func(claimName string) bool {
		claim, err := h.Claims().Get(name, claimName), error(nil)
		if claim == nil {
			claim, err = h.CoreV1().PersistentVolumeClaims(name).Get(ctx, claimName, metav1.GetOptions{})
		}
		return err == nil && f.remoteClass(volumehelpers.GetPersistentVolumeClaimClass(claim))
	}
	return f, nil
}

// patchClaim sees only the claims of namespaces that always offload.
func patchClaim(_ context.Context, _ *home.Cluster, _ string, claim *corev1.PersistentVolumeClaim) ([]operation, error) {
	// The API server has put in the default class by now, but its record of who set which field tells the two apart.
	chosen := claim.Spec.StorageClassName != nil && (len(claim.ManagedFields) == 0 || slices.ContainsFunc(claim.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:storageClassName"`))
	}))
	if chosen || claim.Spec.VolumeName != "" || claim.Spec.Selector != nil || metav1.HasAnnotation(claim.ObjectMeta, corev1.BetaStorageClassAnnotation) {
		return nil, nil
	}
	return []operation{set("/spec/storageClassName", v1alpha1.StorageClass)}, nil
}
