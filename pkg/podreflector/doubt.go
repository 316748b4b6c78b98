package podreflector

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// rejected reports whether a failed create is known not to have landed.
func rejected(err error) bool {
	if apierrors.IsTooManyRequests(err) {
		// An API server that turns a request away says when to come back. Any other 429 is from something in between.
		_, turnedAway := apierrors.SuggestsClientDelay(err)
		return turnedAway
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code := status.ErrStatus.Code
		return code >= http.StatusBadRequest && code < http.StatusInternalServerError && code != http.StatusRequestTimeout
	}
	network, ok := errors.AsType[*net.OpError](err)
	return ok && network.Op == "dial" || errors.Is(err, cluster.ErrFenced)
}

// checkPast replays the remote's changes to this pod name since the mark. Only a whole and empty replay shows that
// the create did not land: the copy may have run and been deleted since.
func (j *job) checkPast(ctx context.Context) error {
	version, _ := attempt(j.home)
	if j.past = mayHaveLanded; j.n == nil || version == "" {
		return nil
	}
	err := j.replay(ctx, version, func(twin *corev1.Pod, removed bool) {
		if remote.HomeUID(twin) == j.home.UID {
			j.trace = j.saw(twin, removed)
		}
	})
	switch {
	case j.last != nil:
		j.remoteChecked = false // it may have landed since the last read
	case apierrors.IsResourceExpired(err), apierrors.IsGone(err), apierrors.IsBadRequest(err), apierrors.IsInvalid(err):
	case err != nil:
		return fmt.Errorf("asking the remote cluster's history of pod %s: %w", j.key.Name, err)
	default:
		j.past = notLanded
	}
	return nil
}

// replay reads a short watch as one reply, because the client's own Watch ends in the same way whether it is whole or cut off.
func (j *job) replay(ctx context.Context, version string, saw func(twin *corev1.Pod, removed bool)) error {
	const window = time.Second
	started := time.Now()
	body, err := j.Remote.CoreV1().RESTClient().Get().Namespace(j.n.Name).Resource("pods").VersionedParams(&metav1.ListOptions{
		Watch: true, FieldSelector: live.Named(j.key.Name).Fields, ResourceVersion: version, TimeoutSeconds: new(int64(window.Seconds())),
	}, scheme.ParameterCodec).SetHeader("Accept", runtime.ContentTypeJSON).MaxRetries(0).DoRaw(ctx)
	if err != nil {
		return err
	}
	for events := json.NewDecoder(bytes.NewReader(body)); events.More(); {
		var event metav1.WatchEvent
		if err := events.Decode(&event); err != nil {
			return err
		}
		object, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), event.Object.Raw)
		if err != nil {
			return err
		}
		twin, ok := object.(*corev1.Pod)
		if !ok {
			return apierrors.FromObject(object)
		}
		saw(twin, event.Type == string(watch.Deleted))
	}
	if time.Since(started) < window {
		return errors.New("it broke off")
	}
	return nil
}
