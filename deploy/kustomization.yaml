# kubectl apply -k deploy. It is here, and not in kubernetes/, because it may read no file above itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ballast

resources:
  - kubernetes/namespace.yaml
  - kubernetes/daemons.yaml
  - kubernetes/network-policy.yaml
  - kubernetes/router.yaml

configMapGenerator:
  - name: router
    files:
      - haproxy/haproxy.cfg
      - kubernetes/daemons.cfg
  # Each is pinned to a commit, so that pods which start on different days serve the same files.
  - name: models
    literals:
      - >-
        MODELS=openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e
        HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
        sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41

# The routers need the number of daemons, to tell one that is away from one that does not exist.
replacements:
  - source: {kind: StatefulSet, name: ballastd, fieldPath: spec.replicas}
    targets:
      - select: {kind: Deployment, name: router}
        fieldPaths:
          - spec.template.spec.containers.[name=grpc].env.[name=REPLICAS].value
          - spec.template.spec.containers.[name=openai].env.[name=REPLICAS].value

# Set newName to where you have pushed the image of deploy/Dockerfile.
images:
  - name: ballast
    newName: ballast
    newTag: cpu
