# The image that hack/image writes, for those who build with a container engine.

FROM docker.io/library/rust:1-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM docker.io/restic/restic:0.18.1 AS restic

# The shell that tenants' containers borrow. It is static, and the links are relative, since they reach it under /proc.
FROM docker.io/library/busybox:1.37.0-musl AS busybox
RUN mkdir /tools && cp /bin/busybox /tools && for tool in $(busybox --list); do [ -e "/tools/$tool" ] || ln -s busybox "/tools/$tool"; done

# The builder's C library, CA roots and /tmp, and no shell on PATH.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=restic /usr/bin/restic /usr/local/bin/restic
COPY --from=busybox /tools /tools
COPY --from=build /src/target/release/podsyncer /usr/local/bin/podsyncer
COPY --from=build /src/target/release/podsyncer-helper /podsyncer-helper
COPY LICENSE /usr/share/licenses/podsyncer/LICENSE
LABEL org.opencontainers.image.title=podsyncer org.opencontainers.image.licenses=Apache-2.0
# By number, or a kubelet can't verify runAsNonRoot.
USER 65532:65532
WORKDIR /
ENTRYPOINT ["podsyncer"]
