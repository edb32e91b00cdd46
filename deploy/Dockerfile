# From the repository's root: docker build --file deploy/Dockerfile --tag understudy .
FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/understudy \
    && /opt/understudy/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres]'

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/understudy understudy \
    && install --directory --owner understudy --group understudy --mode 0700 /var/lib/understudy
COPY --from=build /opt/understudy /opt/understudy
# UNDERSTUDY_STORE is not set here: it would silently override the `store` of a policy.
ENV PATH=/opt/understudy/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    UNDERSTUDY_POLICY=/etc/understudy/understudy.yaml
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/understudy
EXPOSE 8080 9464
ENTRYPOINT ["understudy"]
CMD ["serve", "--host=0.0.0.0"]
