apiVersion: v2
name: peerlet
description: Makes remote Kubernetes clusters nodes of this one
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.31.0-0"
