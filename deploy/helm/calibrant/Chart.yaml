apiVersion: v2
name: calibrant
description: Keeps the tensor statistics that training jobs stream, and solves quantized types
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
