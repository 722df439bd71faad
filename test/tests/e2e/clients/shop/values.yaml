greeting: hello
type: ClusterIP
