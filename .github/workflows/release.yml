name: Release

# A tag such as v0.1.0 makes a release. A run by hand only builds.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # glibc, since a static binary cannot load NVIDIA's driver. zig links against version 2.17.
          - { runner: ubuntu-24.04, options: --zig --compatibility manylinux2014 }
          - { runner: ubuntu-24.04-arm, options: --zig --compatibility manylinux2014 }
          - { runner: macos-15, options: "" }
          - { runner: macos-15-intel, options: "" }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the tools
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          pip install 'maturin[zig]>=1.9,<2'
      - name: Build
        run: packaging/build dist --release ${{ matrix.options }}
      - name: Try the wheel outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          python -m venv fresh
          fresh/bin/pip install --no-index "$GITHUB_WORKSPACE"/dist/*.whl
          fresh/bin/stormlog-tui status
          test -s fresh/share/man/man1/stormlog-tui.1
          if [ "$GITHUB_REF_TYPE" = tag ]; then
            test "$(fresh/bin/stormlog-tui --version)" = "stormlog-tui ${GITHUB_REF_NAME#v}"
          fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.whl *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*

  # Runs once PyPI trusts this workflow as a publisher and the variable PUBLISH_TO_PYPI is true.
  pypi:
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: release
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
          path: dist
      - run: rm dist/*.tar.gz
      - uses: pypa/gh-action-pypi-publish@release/v1
