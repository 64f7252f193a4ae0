# Releases an MCP server with a signed manifest. Save it as .github/workflows/release.yml, add acle
# to devDependencies, commit the manifest, and set the three values under `env`.
#
# Start it by hand on your default branch. The signer's identity holds the workflow's file and ref,
# so a run on a tag would sign each release as someone new.
name: Release

on:
  workflow_dispatch:
    inputs:
      revoke:
        description: A version to revoke. Leave it empty to release.
      reason:
        description: Why it is revoked.

env:
  MANIFEST: manifest.json
  SERVER_ENTRY: dist/index.js
  ACLE_REGISTRY: https://registry.modelcontextprotocol.io

permissions: {}
concurrency: release

jobs:
  release:
    if: inputs.revoke == ''
    runs-on: ubuntu-24.04
    permissions:
      contents: write # for the release
      id-token: write # for Sigstore, npm and the registry
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - name: Build
        run: |
          npm ci --ignore-scripts
          npm run build --if-present
          version=$(jq -r .version "$MANIFEST")
          {
            echo "VERSION=$version"
            echo "MANIFEST_URL=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/v$version/$(basename "$MANIFEST")"
          } >> "$GITHUB_ENV"
      - name: Set up the sandbox
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap nftables iproute2
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Check for drift
        run: |
          cp "$MANIFEST" "$RUNNER_TEMP/committed.json"
          npx --no -- acle manifest init --update --out "$MANIFEST" -- node "$SERVER_ENTRY"
          npx --no -- acle manifest diff "$RUNNER_TEMP/committed.json" "$MANIFEST" --fail-on change
          cp "$RUNNER_TEMP/committed.json" "$MANIFEST"
      - name: Lint
        run: npx --no -- acle manifest lint "$MANIFEST"
      - name: Sign
        run: npx --no -- acle manifest sign "$MANIFEST" --keyless
      - name: Find what the registry would refuse, before anything is released
        run: npx --no -- acle publish "$MANIFEST" --manifest-url "$MANIFEST_URL" --dry-run
      - name: Publish to npm
        run: npm view "$(jq -r .name package.json)@$VERSION" version || npm publish --provenance
      - name: Attach to the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release view "v$VERSION" || gh release create "v$VERSION" --target "$GITHUB_SHA" --generate-notes
          gh release upload "v$VERSION" "$MANIFEST" "$MANIFEST.sigstore.json" --clobber
      - name: Publish to the registry
        run: npx --no -- acle publish "$MANIFEST" --manifest-url "$MANIFEST_URL"

  # In this file, since a revocation must come from the identity that signed.
  revoke:
    if: inputs.revoke != ''
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - name: Revoke
        env:
          VERSION: ${{ inputs.revoke }}
          REASON: ${{ inputs.reason }}
        run: |
          npm ci --ignore-scripts
          npx --no -- acle registry revoke "$(jq -r .name "$MANIFEST")@$VERSION" --reason="$REASON" --keyless
