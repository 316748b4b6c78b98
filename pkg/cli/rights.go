package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel"
)

type missingRights []string

func (m missingRights) Error() string {
	return "the credentials may not " + strings.Join(m, ", nor ") + "; grant those rights, or use other credentials"
}

func require(ctx context.Context, connection *cluster.Connection, rights []cluster.Right) error {
	missing, err := connection.Missing(ctx, rights...)
	if err != nil || len(missing) == 0 {
		return err
	}
	return missingRights(missing)
}

// requireRemote checks the rights without which no pod can run, and returns the namespaces that it checked. An empty
// name stands for all.
func requireRemote(ctx context.Context, connection *cluster.Connection, homeID string, offer *v1alpha1.ResourceOffer) ([]string, error) {
	terms, err := remote.ReadTerms(ctx, connection, homeID)
	switch {
	case err != nil:
		return nil, err
	case terms != nil && len(terms.Namespaces) == 0:
		// The other rights come with each namespace.
		return nil, require(ctx, connection, []cluster.Right{{Verbs: "get create", Resource: "namespaces"}})
	case terms == nil && len(offer.Spec.NamespaceMap) == 0:
		err := require(ctx, connection, append(remote.Rights(""), cluster.Right{Verbs: "get create", Resource: "namespaces"}))
		if _, lacking := errors.AsType[missingRights](err); lacking {
			err = fmt.Errorf("%w, or name the namespaces that these are for with --remote-namespace HOME=REMOTE", err)
		}
		return []string{""}, err
	}
	var namespaces []string
	if terms != nil {
		namespaces = terms.Namespaces
	}
	for _, name := range slices.Sorted(maps.Values(offer.Spec.NamespaceMap)) {
		if !slices.Contains(namespaces, string(name)) {
			namespaces = append(namespaces, string(name))
		}
	}
	// One that works is enough to start: a pod that needs another says what is missing.
	for _, namespace := range namespaces {
		if err = require(ctx, connection, remote.Rights(namespace)); err == nil {
			break
		}
	}
	return namespaces, err
}

func requireTunnel(ctx context.Context, connection *cluster.Connection, namespace, mend string) error {
	err := require(ctx, connection, tunnel.Rights(namespace))
	if lacks, lacking := errors.AsType[missingRights](err); lacking {
		return fmt.Errorf("the credentials may not %s; %s", lacks[0], mend)
	}
	return err
}

// explain adds the mend to a denial.
func explain(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; grant that right, or have an administrator run this", err)
	}
	return err
}
