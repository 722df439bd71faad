apiVersion: v2
name: shop
description: An application with a hook and a test.
version: 1.0.0
