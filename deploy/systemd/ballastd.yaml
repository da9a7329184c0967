# /etc/ballast/ballastd.yaml. Each flag of `ballastd --help` is a key here.
models: [/srv/models]
listen: 127.0.0.1:8001
http: 127.0.0.1:8002
