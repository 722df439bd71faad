# Publishes a release when a tag such as v0.2.0 is pushed: the image for amd64 and arm64 and the chart to this
# repository's own package registry, and the command for Linux and macOS to its releases page.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
    - uses: actions/checkout@v5
      # The upgrade tests build the first release.
      with: {fetch-depth: 0}
    - id: names
      name: Check that the tag is the version of the code and the chart
      env:
        REGISTRY: ${{ vars.REGISTRY }}
      run: |
        version=${GITHUB_REF_NAME#v}
        grep --line-regexp --fixed-strings "version = \"$version\"" Cargo.toml
        grep --line-regexp --fixed-strings "version: $version" chart/Chart.yaml
        grep --line-regexp --fixed-strings "appVersion: $version" chart/Chart.yaml
        echo "version=$version" >>"$GITHUB_OUTPUT"
        echo "image=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"
    - name: Run every check
      run: sudo --preserve-env env "PATH=$PATH" .ci/run

  image:
    needs: check
    strategy:
      matrix:
        include:
        - {architecture: amd64, runner: ubuntu-24.04}
        - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    env:
      TAG: ${{ needs.check.outputs.image }}:${{ needs.check.outputs.version }}-${{ matrix.architecture }}
      TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v5
    - run: |
        docker login "${TAG%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        docker build --tag "$TAG" .
        docker push "$TAG"

  command:
    needs: check
    strategy:
      matrix:
        include:
        # The older the builder's C library, the more machines can run the program.
        - {platform: x86_64-linux, runner: ubuntu-22.04}
        - {platform: aarch64-linux, runner: ubuntu-22.04-arm}
        - {platform: aarch64-macos, runner: macos-15, target: aarch64-apple-darwin}
        - {platform: x86_64-macos, runner: macos-15, target: x86_64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: ${{ needs.check.outputs.image }}
      NAME: podsyncer-${{ needs.check.outputs.version }}-${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
    steps:
    - uses: actions/checkout@v5
    - name: Make the published image the default of the chart that is compiled in
      run: perl -pi -e 's|localhost/podsyncer|$ENV{IMAGE}|' chart/values.yaml
    - if: runner.os == 'Linux'
      run: hack/release out
    - if: runner.os == 'macOS'
      run: |
        rustup target add "$TARGET"
        cargo build --release --locked --package podsyncer --target "$TARGET"
        mkdir out "$NAME"
        cp -R "target/$TARGET/release/podsyncer" LICENSE README.md docs chart "$NAME"
        tar --create --gzip --file "out/$NAME.tar.gz" "$NAME"
        (cd out && shasum --algorithm 256 "$NAME.tar.gz" >"$NAME.tar.gz.sha256")
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.platform }}
        path: out

  publish:
    needs: [check, image, command]
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      IMAGE: ${{ needs.check.outputs.image }}
      VERSION: ${{ needs.check.outputs.version }}
      GH_TOKEN: ${{ github.token }}
    steps:
    - uses: actions/checkout@v5
    - uses: actions/download-artifact@v5
      with: {path: out, merge-multiple: true}
    - name: Join the two images under one tag
      run: |
        docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
    - name: Publish the chart
      run: |
        perl -pi -e 's|localhost/podsyncer|$ENV{IMAGE}|' chart/values.yaml
        helm package chart --destination out
        helm registry login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        helm push "out/podsyncer-$VERSION.tgz" "oci://${IMAGE%/*}/charts"
    - name: Publish the archives
      run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes out/*
