# BASE needs /bin/sh, and whatever your servers run on:
#   docker build --build-arg BASE=node:26-slim -t agentbridge .
ARG BASE=debian:stable-slim

FROM golang:1.27 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o /bridge ./cmd/bridge

FROM ${BASE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /bridge /usr/local/bin/bridge
RUN mkdir /data && chown 65532:65532 /data
USER 65532:65532
# npx and uvx keep their caches under HOME.
ENV HOME=/data BRIDGE_DATA_DIR=/data/bridge BRIDGE_LISTEN=0.0.0.0:8080
WORKDIR /data
VOLUME /data
EXPOSE 8080
# As PID 1 the bridge reaps orphans and passes signals on, so it needs no init.
ENTRYPOINT ["/usr/local/bin/bridge"]
CMD ["serve", "--config", "/etc/agentbridge/config.json"]
