# From the repository's root: docker build -f deploy/Dockerfile -t calibrant .
FROM debian:12-slim AS build
WORKDIR /src
COPY deploy/packages.sh deploy/
RUN deploy/packages.sh build
COPY CMakeLists.txt ./
COPY solver solver
COPY proto proto
COPY server server
COPY client client
RUN cmake -S . -B build -G Ninja && cmake --build build --target calibrantd calibrant && \
    strip build/bin/calibrantd build/bin/calibrant

FROM debian:12-slim
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        ca-certificates libjansson4 libmicrohttpd12 libmsgpackc2 libpq5 libsqlite3-0 libssl3 \
        libsystemd0 libutf8proc2 libuv1 && \
    rm -rf /var/lib/apt/lists/* && \
    groupadd --gid 10001 calibrant && \
    useradd --uid 10001 --gid 10001 --home-dir /var/lib/calibrant --shell /usr/sbin/nologin calibrant && \
    install -d -o 10001 -g 10001 -m 0700 /var/lib/calibrant
COPY --from=build /src/build/bin/calibrantd /src/build/bin/calibrant /usr/local/bin/

# On these addresses the daemon starts only with tokens and TLS.
ENV CALIBRANT_DB=/var/lib/calibrant/calibrant.db CALIBRANT_LISTEN=0.0.0.0:7341 CALIBRANT_HTTP=0.0.0.0:7342
USER 10001:10001
VOLUME /var/lib/calibrant
EXPOSE 7341 7342
ENTRYPOINT ["calibrantd"]
