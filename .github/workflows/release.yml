name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency: release

jobs:
  validate:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    outputs:
      npm-tag: ${{ steps.tag.outputs.npm-tag }}
    steps:
      - uses: actions/checkout@v5
        with:
          # Without `ref`, the checkout replaces an annotated tag with a plain one.
          ref: ${{ github.ref }}
          fetch-depth: 0
          persist-credentials: false
      - id: tag
        run: |
          npm_tag=$(scripts/release --check "$GITHUB_REF_NAME")
          echo "npm-tag=$npm_tag" >>"$GITHUB_OUTPUT"

  test:
    needs: validate
    permissions:
      contents: read
    uses: ./.github/workflows/test.yml

  pack:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          package-manager-cache: false
      - run: scripts/lib/use-oldest-rust
      - name: Name the repository, which provenance requires
        run: npm pkg set repository.type=git "repository.url=git+$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git"
      - name: Pack, once
        run: |
          scripts/package assets
          cp dist/pi-sbx-worker-* dist/THIRD-PARTY-NOTICES.txt assets
          cd assets
          checksums=$(sha256sum -- *)
          echo "$checksums" >SHA256SUMS
      - uses: actions/upload-artifact@v4
        with:
          name: assets
          path: assets
          if-no-files-found: error

  # Three of the controllers are cross-built, so each is started on its own kind of machine.
  try:
    needs: pack
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: assets
      - run: |
          tar -xzf pi-sbx-*.tgz
          package/bin/pi-sbx --version | grep -F "${GITHUB_REF_NAME#v}"

  stage:
    needs: [validate, try]
    runs-on: ubuntu-24.04
    environment: npm
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: assets
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          package-manager-cache: false
      - name: Get an npm that can stage
        run: npm install --global --ignore-scripts npm@11.19.1
      - name: Stage that tarball
        env:
          NPM_TAG: ${{ needs.validate.outputs.npm-tag }}
        run: |
          sha256sum --check SHA256SUMS
          npm stage publish "./pi-sbx-${GITHUB_REF_NAME#v}.tgz" --provenance --access public --tag "$NPM_TAG"

  draft:
    needs: [validate, stage]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: assets
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NPM_TAG: ${{ needs.validate.outputs.npm-tag }}
        run: |
          flags=(--draft --verify-tag --generate-notes)
          [ "$NPM_TAG" = latest ] || flags+=(--prerelease --latest=false)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" ./*
