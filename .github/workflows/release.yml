# A tag such as v0.1.0 builds the archives, tests them, and attaches them to a draft release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    runs-on: ubuntu-22.04
    timeout-minutes: 120
    strategy:
      matrix:
        kind: [cpu, cuda]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the project's version
        run: grep -F "project(Ballast VERSION ${GITHUB_REF_NAME#v} " CMakeLists.txt
      - name: Make room on the runner's disk
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build and test the archives
        if: matrix.kind == 'cpu'
        run: make install-test
      - name: Build the archives for NVIDIA GPUs
        if: matrix.kind == 'cuda'
        run: |
          make package CUDA=1
          # A release takes no file of 2 GiB or more.
          find build/dist -maxdepth 1 -name '*.tar.gz' -size +2000M -exec split -b 2000M -d {} {}.part \; -delete
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.kind }}
          path: build/dist/*.tar.gz*
          compression-level: 0
          if-no-files-found: error

  publish:
    needs: package
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum ballast-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." ballast-* SHA256SUMS
