apiVersion: v2
name: metrics-server
description: Registers a metrics server, with a port as metrics-server's chart does, or without as prometheus-adapter's.
version: 1.0.0
