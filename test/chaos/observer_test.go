package chaos

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// The violations.
const (
	ranTwice     = "a pod that runs to completion ran twice"
	falseSuccess = "a pod succeeded without finishing its work"
	falseCount   = "a Job counted unfinished work as done"
	ordinalTwice = "a StatefulSet's ordinal ran twice at once"
	killed       = "a healthy pod was killed"
	failed       = "a pod failed without a cause"
)

type podID struct {
	namespace, name string
	uid             types.UID
}

func idOf(pod *corev1.Pod) podID { return podID{pod.Namespace, pod.Name, pod.UID} }

func (id podID) deletion(seconds int64) metav1.DeleteOptions {
	return metav1.DeleteOptions{GracePeriodSeconds: &seconds, Preconditions: metav1.NewUIDPreconditions(string(id.uid))}
}

// homeOf names the home pod of a pod in either cluster. The suite's namespaces have the same names in both.
func homeOf(pod *corev1.Pod) podID {
	return podID{pod.Namespace, pod.Name, cmp.Or(types.UID(pod.Annotations[v1alpha1.AnnotationHomeUID]), pod.UID)}
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// run is one start of a pod's containers, in either cluster.
type run struct {
	of                  podID
	ordinal, job, index string
	started, signalled  time.Time
	running, finished   bool
}

// life is what has become of one home pod.
type life struct {
	runs []*run
	// disturbed is whether the test has given it a cause to stop.
	disturbed bool
	// end is its first state with a terminal phase.
	end *corev1.Pod
}

// observer judges by its own watches and the kubelets' record, and shares no logic with the program.
type observer struct {
	mu         sync.Mutex
	runs       map[types.UID]*run // by the UID of the pod that ran
	lives      map[types.UID]*life
	ordinals   map[string][]types.UID
	vouched    sets.Set[types.UID]         // the pods that were deleted by force
	done       map[string]sets.Set[string] // the finished indexes, by Job UID
	offloaded  map[string]int              // by namespace, as is violations
	violations map[string]sets.Set[string]
	// amnesia has the times at which the remote API server came back without its history.
	amnesia []time.Time
}

func newObserver() *observer {
	o := &observer{
		runs: map[types.UID]*run{}, lives: map[types.UID]*life{}, ordinals: map[string][]types.UID{}, done: map[string]sets.Set[string]{},
		vouched: sets.Set[types.UID]{}, offloaded: map[string]int{}, violations: map[string]sets.Set[string]{},
	}
	onEach(home.watches.Core().V1().Pods().Informer(), o.sawPod)
	onEach(home.watches.Batch().V1().Jobs().Informer(), o.sawJob)
	return o
}

func (o *observer) locked() (unlock func()) {
	o.mu.Lock()
	return o.mu.Unlock
}

// life and violate need the lock.
func (o *observer) life(uid types.UID) *life {
	o.lives[uid] = cmp.Or(o.lives[uid], &life{})
	return o.lives[uid]
}

func (o *observer) violate(namespace, rule, subject string) {
	o.violations[namespace] = o.violations[namespace].Union(sets.New(rule + ": " + subject))
}

func (o *observer) run(uid types.UID) (run, bool) {
	defer o.locked()()
	return *cmp.Or(o.runs[uid], &run{}), o.runs[uid] != nil
}

func (o *observer) started(where *side, pod *corev1.Pod) run {
	defer o.locked()()
	r := &run{
		of: homeOf(pod), started: time.Now(), running: true, ordinal: pod.Labels[appsv1.StatefulSetPodNameLabel],
		job: pod.Labels[batchv1.ControllerUidLabel], index: pod.Annotations[batchv1.JobCompletionIndexAnnotation],
	}
	l := o.life(r.of.uid)
	if o.runs[pod.UID], l.runs = r, append(l.runs, r); len(l.runs) > 1 && pod.Spec.RestartPolicy != corev1.RestartPolicyAlways {
		o.violate(pod.Namespace, ranTwice, fmt.Sprintf("%s, at %s and %s", pod.Name, l.runs[0].started.Format(time.StampMilli), r.started.Format(time.StampMilli)))
	}
	if key := pod.Namespace + "/" + r.ordinal; r.ordinal != "" && !o.vouched.Has(pod.UID) {
		if slices.ContainsFunc(o.ordinals[key], func(other types.UID) bool { return o.runs[other].running && !o.vouched.Has(other) }) {
			o.violate(pod.Namespace, ordinalTwice, r.ordinal)
		}
		o.ordinals[key] = append(o.ordinals[key], pod.UID)
	}
	if where == remote && len(l.runs) == 1 {
		o.offloaded[pod.Namespace]++
	}
	return *r
}

// signalled asks home, before the container stops and so before that can have an effect there, whether it should.
func (o *observer) signalled(ctx context.Context, uid types.UID) (run, error) {
	r, _ := o.run(uid)
	if !r.signalled.IsZero() {
		return r, nil
	}
	pod, err := home.CoreV1().Pods(r.of.namespace).Get(ctx, r.of.name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return r, err
	}
	defer o.locked()()
	if pod.UID == r.of.uid && pod.DeletionTimestamp == nil && !ended(pod) && !o.life(pod.UID).disturbed {
		o.violate(pod.Namespace, killed, pod.Name)
	}
	o.runs[uid].signalled = time.Now()
	return *o.runs[uid], nil
}

func (o *observer) exited(uid types.UID) run {
	defer o.locked()()
	r := o.runs[uid]
	if r.running && r.signalled.IsZero() {
		r.finished, o.done[r.job] = true, o.done[r.job].Union(sets.New(r.index))
	}
	r.running = false
	return *r
}

// disturbing announces that the test is about to give the pod a cause to stop.
func (o *observer) disturbing(pod *corev1.Pod) {
	defer o.locked()()
	o.life(homeOf(pod).uid).disturbed = true
}

// forced announces a deletion by force. Whoever does that vouches that the pod no longer runs, though its
// kubelet may be just about to start it.
func (o *observer) forced(pod *corev1.Pod) {
	defer o.locked()()
	o.vouched.Insert(pod.UID)
}

func (o *observer) remoteForgot() {
	defer o.locked()()
	o.amnesia = append(o.amnesia, time.Now())
}

func (o *observer) sawPod(pod *corev1.Pod) {
	defer o.locked()()
	l := o.life(pod.UID)
	if l.end == nil && ended(pod) {
		l.end = pod
	}
	if !l.disturbed && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && (c.Reason == "DeletionByTaintManager" || c.Reason == "DeletionByPodGC")
	}) {
		o.violate(pod.Namespace, killed, pod.Name+", by a controller at home")
	}
	if pod.Status.Phase == corev1.PodSucceeded && pod.DeletionTimestamp == nil && !slices.ContainsFunc(l.runs, func(r *run) bool { return r.finished }) {
		o.violate(pod.Namespace, falseSuccess, pod.Name)
	}
}

func (o *observer) sawJob(job *batchv1.Job) {
	defer o.locked()()
	if int(job.Status.Succeeded) > len(o.done[string(job.UID)]) {
		o.violate(job.Namespace, falseCount, job.Name)
	}
}

var podDeletion = regexp.MustCompile(`^(?:DELETE /api/v1/namespaces/([^/]+)/pods/([^/]+)|POST /api/v1/namespaces/([^/]+)/pods/([^/]+)/eviction)$`)

// tap sees the program's requests to home. Controllers may start the deletion of a pod there, but it may not.
func (o *observer) tap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		match := podDeletion.FindStringSubmatch(r.Method + " " + r.URL.Path)
		if match == nil {
			next.ServeHTTP(w, r)
			return
		}
		pod, err := home.CoreV1().Pods(match[1]+match[3]).Get(r.Context(), match[2]+match[4], metav1.GetOptions{})
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
		if err == nil && pod.DeletionTimestamp == nil && reply.Code < http.StatusMultipleChoices {
			defer o.locked()()
			o.violate(pod.Namespace, killed, pod.Name+", by the program at home")
		}
	})
}

// verdict is the judgement of one namespace so far.
type verdict struct {
	Violations []string
	// Offloaded counts the home pods that ran remotely, and Disturbed those that failed for a cause that the test made.
	Offloaded, Disturbed int
	// Unknowable counts the pods that never ran, and failed because the remote could no longer tell that.
	Unknowable int
}

func (o *observer) verdict(namespace string) verdict {
	defer o.locked()()
	v := verdict{Violations: sets.List(o.violations[namespace]), Offloaded: o.offloaded[namespace]}
	for _, l := range o.lives {
		switch pod := l.end; {
		case pod == nil || pod.Namespace != namespace || pod.Status.Phase != corev1.PodFailed || pod.DeletionTimestamp != nil:
		case l.disturbed:
			v.Disturbed++
		case len(l.runs) == 0 && o.unknowable(pod):
			v.Unknowable++
		default:
			v.Violations = append(v.Violations, fmt.Sprintf("%s: %s, which ran %d times (%s)", failed, pod.Name, len(l.runs), pod.Status.Message))
		}
	}
	return v
}

// unknowable reports whether the remote lost its history during the life of a marked pod, or so shortly before it
// that the mark came from a cache which had not yet caught up.
func (o *observer) unknowable(pod *corev1.Pod) bool {
	const lag = 15 * time.Second
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.DisruptionTarget && metav1.HasAnnotation(pod.ObjectMeta, v1alpha1.AnnotationAttempt) {
			return slices.ContainsFunc(o.amnesia, func(at time.Time) bool {
				return at.After(pod.CreationTimestamp.Add(-lag)) && at.Before(c.LastTransitionTime.Add(lag))
			})
		}
	}
	return false
}

// running returns the home pod of each run that goes on.
func (o *observer) running(namespace string) (pods []podID) {
	defer o.locked()()
	for _, r := range o.runs {
		if r.running && r.of.namespace == namespace {
			pods = append(pods, r.of)
		}
	}
	return pods
}

// leftovers lists what remains of a namespace's workloads, in either cluster.
func (o *observer) leftovers(ctx context.Context, namespace string) (left []string) {
	for _, pod := range o.running(namespace) {
		left = append(left, "running "+pod.name)
	}
	for _, s := range []*side{home, remote} {
		for _, pod := range kit.Must(s.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})).Items {
			left = append(left, s.name+" pod "+pod.Name)
		}
	}
	for _, secret := range kit.Must(remote.CoreV1().Secrets(namespace).List(ctx, metav1.ListOptions{})).Items {
		left = append(left, "remote Secret "+secret.Name)
	}
	for _, configMap := range kit.Must(remote.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{})).Items {
		// These belong to the namespace, which stays until the offer is withdrawn.
		if configMap.Name != "peerlet-anchor" && configMap.Name != "peerlet-api" && configMap.Name != "kube-root-ca.crt" {
			left = append(left, "remote ConfigMap "+configMap.Name)
		}
	}
	return left
}

// finished counts the indexes of a namespace's Jobs whose work is done.
func (o *observer) finished(namespace string) int {
	defer o.locked()()
	indexes := sets.New[[2]string]()
	for _, r := range o.runs {
		if r.finished && r.of.namespace == namespace {
			indexes.Insert([2]string{r.job, r.index})
		}
	}
	return len(indexes)
}
