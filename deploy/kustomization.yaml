# kubectl apply -k deploy. It is here, and not in kubernetes/, because it may read no file above itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ballast

resources:
  - kubernetes/namespace.yaml
  - kubernetes/daemons.yaml
  - kubernetes/router.yaml

configMapGenerator:
  - name: router
    files:
      - haproxy/haproxy.cfg
      - kubernetes/daemons.cfg
  - name: models
    literals:
      - MODELS=openai-community/gpt2 HuggingFaceTB/SmolLM2-135M-Instruct sentence-transformers/all-MiniLM-L6-v2

# Set newName to where you have pushed the image of deploy/Dockerfile.
images:
  - name: ballast
    newName: ballast
    newTag: cpu
