// Command image packs the program into a container image, without a container engine.
package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"flag"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func main() {
	binary := flag.String("binary", "", "the static Linux program")
	arch := flag.String("arch", "", "its architecture")
	version := flag.String("version", "", "its version")
	tag := flag.String("tag", "peerlet:dev", "the image's name in the archive")
	out := flag.String("out", "", "archive to write")
	push := flag.String("push", "", "reference to push to, with the credentials of `docker login`")
	flag.Parse()
	log.SetFlags(0)

	program := "bin/" + filepath.Base(*binary)
	image := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: *arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
		Entrypoint: []string{"/" + program}, Env: []string{"PATH=/bin"}, User: "65532:65532",
		Labels: map[string]string{"org.opencontainers.image.version": *version, "org.opencontainers.image.licenses": "Apache-2.0"},
	}}))
	image = must(mutate.AppendLayers(image,
		layer("etc/ssl/certs/ca-certificates.crt", 0o644, publicRoots()),
		layer(program, 0o755, must(os.ReadFile(*binary)))))
	check(tarball.WriteToFile(*out, must(name.NewTag(*tag)), image))
	if *push != "" {
		check(remote.Write(must(name.ParseReference(*push)), image, remote.WithAuthFromKeychain(authn.DefaultKeychain)))
		log.Printf("Pushed %s@%s", *push, must(image.Digest()))
	}
}

// publicRoots are for API servers whose kubeconfigs name no CA.
func publicRoots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}

func layer(path string, mode int64, content []byte) v1.Layer {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	check(w.WriteHeader(&tar.Header{Name: path, Mode: mode, Size: int64(len(content))}))
	must(w.Write(content))
	check(w.Close())
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return must(tarball.LayerFromOpener(open, tarball.WithCompressedCaching))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal("image: ", err)
	}
}
