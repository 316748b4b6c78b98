package podreflector

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// errUnsent marks a request that never had a connection.
var errUnsent = errors.New("not sent")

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
	return errors.Is(err, errUnsent)
}

// checkPast replays the remote's changes to this pod name since the mark. Only a whole and empty replay shows that
// the create did not land: the copy may have run and been deleted since.
func (j *job) checkPast(ctx context.Context) error {
	place, _ := attempt(j.home)
	version, namespace, _ := strings.Cut(place, "/")
	if j.past = mayHaveLanded; j.n == nil || j.n.Name != namespace || version == "" {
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
	options := metav1.ListOptions{FieldSelector: live.Named(j.key.Name).Fields}
	// A consistent list makes the server's cache catch up, which a watch does not.
	now, err := j.Remote.CoreV1().Pods(j.n.Name).List(ctx, options)
	if err != nil {
		return err
	} else if live.Newer(version, now.ResourceVersion) {
		return apierrors.NewResourceExpired("the cluster has been restored to an earlier state")
	}
	options.Watch, options.ResourceVersion, options.TimeoutSeconds = true, version, new(int64(2))
	stream, err := j.Remote.CoreV1().RESTClient().Get().Namespace(j.n.Name).Resource("pods").
		VersionedParams(&options, scheme.ParameterCodec).SetHeader("Accept", runtime.ContentTypeJSON).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	started := time.Now()
	body, err := io.ReadAll(stream)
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
	// A server that is stopping, or filling its cache, ends a watch early and without a word.
	if time.Since(started) < time.Second {
		return errors.New("it broke off")
	}
	return nil
}

// send makes one attempt at a create. The client's own retries would hide an earlier attempt that landed.
func (j *job) send(ctx context.Context, twin *corev1.Pod, dryRun []string) (*corev1.Pod, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	stored := new(corev1.Pod)
	err := j.Remote.CoreV1().RESTClient().Post().Namespace(j.n.Name).Resource("pods").
		VersionedParams(&metav1.CreateOptions{DryRun: dryRun}, scheme.ParameterCodec).Body(twin).MaxRetries(0).Do(ctx).Into(stored)
	if err != nil && !connected.Load() {
		err = fmt.Errorf("%w: %w", errUnsent, err)
	}
	return stored, err
}
