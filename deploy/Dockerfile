# From the repository's root:
#
#   docker build -f deploy/Dockerfile -t stackhand:0.1.0 .
#   docker build -f deploy/Dockerfile -t stackhand:0.1.0-runtimes --target runtimes .

FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p stackhand && cp target/release/stackhand /stackhand

FROM debian:trixie-slim AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 stackhand \
    && useradd --uid 65532 --gid 65532 --home-dir /tmp --no-create-home --no-log-init stackhand \
    && install --directory --owner 65532 --group 65532 /data
ENV HOME=/tmp
WORKDIR /data
EXPOSE 8080 9090
# tini reaps the processes that handlers leave behind.
ENTRYPOINT ["tini", "--", "stackhand"]
CMD ["--help"]

# For handlers in Python and Node.
FROM base AS runtimes
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nodejs python3 python3-boto3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /stackhand /usr/local/bin/
USER 65532:65532

# The default: the binary and a shell.
FROM base AS slim
COPY --from=build /stackhand /usr/local/bin/
USER 65532:65532
