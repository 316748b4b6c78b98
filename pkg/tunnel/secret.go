package tunnel

import (
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

const annotationKeyMade = v1alpha1.Prefix + "key-made"

// stored is the content of a side's Secret. What is missing or damaged is zero.
type stored struct {
	secret *corev1.Secret
	key    *ecdh.PrivateKey
	made   time.Time
	config part.Config
}

func (s *site) load() stored {
	st := stored{secret: s.secrets.Get(s.namespace, s.meta(v1alpha1.PartGateway).Name)}
	if st.secret != nil {
		st.key, _ = ecdh.X25519().NewPrivateKey(st.secret.Data[part.PrivateKeyKey])
		st.made, _ = time.Parse(time.RFC3339, st.secret.Annotations[annotationKeyMade])
		_ = json.Unmarshal(st.secret.Data[part.ConfigKey], &st.config)
	}
	return st
}

func (st stored) publicKey() []byte {
	if st.key == nil {
		return nil
	}
	return st.key.PublicKey().Bytes()
}

// renew gives the side a new key if it has none or that is due, and returns how long its key has left. A key is stored
// before the other side hears of it, so a crash loses none.
func (s *site) renew(ctx context.Context, lifetime time.Duration) (_ time.Duration, err error) {
	st := s.load()
	if left := lifetime - time.Since(st.made); st.key != nil && left > 0 {
		return left, nil
	}
	if st.key, err = ecdh.X25519().GenerateKey(rand.Reader); err != nil {
		return 0, err
	}
	st.made = time.Now()
	return lifetime, s.store(ctx, st)
}

// store writes the Secret if it has changed, and only over the version that was loaded.
func (s *site) store(ctx context.Context, st stored) (err error) {
	if len(st.config.LinkKey) == 0 {
		st.config.LinkKey = []byte(rand.Text())
	}
	write, secret := s.CoreV1().Secrets(s.namespace), st.secret.DeepCopy()
	if secret == nil {
		secret = &corev1.Secret{ObjectMeta: s.meta(v1alpha1.PartGateway)}
	}
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, annotationKeyMade, st.made.UTC().Format(time.RFC3339))
	if secret.Data = map[string][]byte{}; st.key != nil {
		secret.Data[part.PrivateKeyKey] = st.key.Bytes()
	}
	switch secret.Data[part.ConfigKey], err = json.Marshal(st.config); {
	case err != nil, equality.Semantic.DeepEqual(secret, st.secret):
		return err
	case st.secret == nil:
		secret, err = write.Create(ctx, secret, metav1.CreateOptions{})
	default:
		secret, err = write.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err == nil {
		s.secrets.Put(secret)
	}
	return err
}
