# One model across the cards of several nodes. docs/deploy.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
  - workers.yaml
images:
  - name: motley
    newName: registry.example.org/motley # Where you pushed the image of deploy/Dockerfile.
    newTag: latest
