package reflector

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"peerlet.dev/peerlet/pkg/live"
)

// recheck is how soon to look again at a copy that has to wait.
const recheck = 2 * time.Second

// refusalLife is longer than the workers' longest pause between tries.
const refusalLife = 10 * time.Second

// repair is sync with nobody waiting for it, so it reports a new failure itself.
func (k *kind[T]) repair(ctx context.Context, name string) error {
	err := k.sync(ctx, name, time.Time{})
	if apierrors.IsConflict(err) {
		return err
	}
	if apierrors.IsForbidden(err) && (key{k, name}) == (key{k.scope.slices, apiSlice}) {
		return nil // a limit of the credentials, which the remote has reported once
	}
	e, _, unlock := k.lock(name)
	defer unlock()
	if err == nil {
		e.failure = ""
	} else if e.failure != err.Error() {
		e.failure = err.Error()
		k.scope.warnHolders(key{k, name}, err)
	}
	return err
}

// sync brings one copy in step. The cache's word that the original is missing is believed only if that was confirmed
// after since, because a pod must not start without an optional object that was created just before it.
func (k *kind[T]) sync(ctx context.Context, name string, since time.Time) error {
	accounted := k.accounted() // before the holders are counted, or one could come in between
	e, from, unlock := k.lock(name)
	defer unlock()
	var none T
	present := k.cache.Get(k.scope.n.Name, name)
	if from == nil {
		e.checked = time.Time{}
		switch {
		case present == none || slices.Contains(k.permanent, name) || k.scope.lifetime.Err() != nil:
			return nil
		case !accounted:
			k.scope.queue.AddAfter(key{k, name}, recheck)
			return nil
		}
		return k.remove(ctx, present)
	}

	now, version := time.Now(), from.version()
	// At every sync, because the queue keeps only a key's earliest alarm.
	defer func() {
		if e.renew.After(now) {
			k.scope.queue.AddAfter(key{k, name}, time.Until(e.renew))
		}
	}()
	if e.versions == [2]string{version, versionOf(present)} && !e.checked.IsZero() &&
		(version != "" || e.checked.After(since)) && (e.renew.IsZero() || now.Before(e.renew)) {
		return nil
	}
	// The workers go on trying. If each pod did too, it would pay a round trip for every Service that is over the quota.
	if !since.IsZero() && e.refusal != nil && since.Sub(e.refused) < refusalLife {
		return e.refusal
	}
	if !k.cache.Synced() && k.cache.Wait(ctx) == nil {
		present = k.cache.Get(k.scope.n.Name, name)
	}
	want, renew, err := from.fetch(ctx, present)
	if err == nil {
		present, err = k.write(ctx, name, present, want)
	}
	if e.refusal = nil; err != nil {
		if err = fmt.Errorf("%s: %w", k.describe(name), err); apierrors.IsForbidden(err) {
			e.refusal, e.refused = err, now
		}
		return err
	}
	e.versions, e.checked, e.renew = [2]string{version, versionOf(present)}, now, renew
	return nil
}

func versionOf[T live.Resource](object T) string {
	var none T
	if object == none {
		return ""
	}
	return object.GetResourceVersion()
}
