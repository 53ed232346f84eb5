# From the repository's root: docker build -f deploy/Dockerfile -t kvouch .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package kvouch

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /var/lib/kvouch
COPY --from=build /source/target/release/kvouch /usr/local/bin/kvouch
USER 10001:10001
# A SQLite store and its secret are kept here.
WORKDIR /var/lib/kvouch
VOLUME /var/lib/kvouch
ENV KVOUCH_LISTEN=0.0.0.0:9380
EXPOSE 9380
ENTRYPOINT ["kvouch"]
CMD ["serve"]
