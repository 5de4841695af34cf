# Docker and Chromium. docs/dev-template.md has the command that builds it.
ARG BASE=base
FROM $BASE
USER root

COPY packages /tmp/packages
RUN apt-get update \
    && grep -v '^#' /tmp/packages | xargs apt-get install --yes --no-install-recommends \
    && apt-get clean \
    && rm -r /tmp/packages /var/lib/apt/lists/*

COPY daemon.json /etc/docker/
COPY --chmod=755 start-docker /usr/local/bin/
COPY --chmod=755 runc.py /usr/local/libexec/berth/runc
RUN usermod --append --groups docker user
USER user
