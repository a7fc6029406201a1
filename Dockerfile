# Any Debian 12 or later will do as the base.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS runtime
# Redis serves as the embedded store when PRESENCE_REDIS is not set.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates python3 redis-server \
 && rm -rf /var/lib/apt/lists/*

FROM runtime AS build
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-venv
COPY pyproject.toml README.md /src/
COPY presence_ws /src/presence_ws
# py-rattler only serves to fetch a Redis, and this image has one.
RUN python3 -m venv /opt/presence-ws \
 && /opt/presence-ws/bin/pip install --no-cache-dir --prefer-binary '/src[postgresql,mysql]' \
 && /opt/presence-ws/bin/pip uninstall --yes py-rattler pip

FROM runtime
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /data presence \
 && install -d -o presence -g presence -m 700 /data
COPY --from=build /opt/presence-ws /opt/presence-ws
# Set PRESENCE_ADMIN_PORT to take the operator's routes off 8765, and publish it on a private
# address. It is not in EXPOSE, so that `docker run -P` does not publish it.
ENV PATH=/opt/presence-ws/bin:/usr/local/bin:/usr/bin:/bin \
    PRESENCE_HOST=0.0.0.0 \
    PRESENCE_ADMIN_HOST=0.0.0.0 \
    PRESENCE_DATA_DIR=/data
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8765
# To move the port, set PRESENCE_PORT rather than --port, so that this check follows.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python3", "-c", \
    "import http.client, os, sys; \
     port = int(''.join(filter(str.isdigit, os.environ.get('PRESENCE_PORT', ''))) or 8765); \
     link = http.client.HTTPConnection('127.0.0.1', port); \
     link.request('GET', '/healthz'); sys.exit(link.getresponse().status != 200)"]
ENTRYPOINT ["presence-ws"]
CMD ["serve"]
