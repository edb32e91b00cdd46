# Needs the Secret `understudy` and the ConfigMap `understudy-policy`: see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - gateway.yaml
  - evaluator.yaml
  - network.yaml
images:
  - name: understudy
    # Set this to the name under which you pushed the image.
    newName: understudy
    newTag: 0.1.0
