# Releases an MCP server with a signed manifest. Save it as .github/workflows/release.yml, add acle
# to devDependencies, commit the manifest, and set the three values under `env`. SERVER is the
# command that you drafted it with. Write ${name} in it for a path that the manifest names so.
#
# With pnpm or Yarn, install, build and pack with that. npm still publishes the tarball.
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
  SERVER: node dist/index.js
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
          read -ra server <<< "$SERVER"
          vars=()
          for name in $(jq -r '[.server, .tools[] | .reads, .writes | arrays[] | scan("^[$][{]([^}]+)")[0]] | unique[]' "$MANIFEST"); do
            mkdir -p "$RUNNER_TEMP/vars/$name"
            vars+=(--var "$name=$RUNNER_TEMP/vars/$name")
            server=("${server[@]//"\${$name}"/$RUNNER_TEMP/vars/$name}")
          done
          cp "$MANIFEST" "$RUNNER_TEMP/committed.json"
          npx --no -- acle manifest init --update --out "$MANIFEST" "${vars[@]}" -- "${server[@]}"
          npx --no -- acle manifest diff "$RUNNER_TEMP/committed.json" "$MANIFEST" --fail-on change
          cp "$RUNNER_TEMP/committed.json" "$MANIFEST"
      - name: Lint
        run: npx --no -- acle manifest lint "$MANIFEST"
      - name: Sign
        run: npx --no -- acle manifest sign "$MANIFEST" --keyless
      - name: Pack, and check that the tarball holds the signed code
        run: |
          npm pack --pack-destination "$RUNNER_TEMP"
          npx --no -- acle manifest verify "$MANIFEST" --tarball "$RUNNER_TEMP"/*.tgz \
            --identity "$GITHUB_SERVER_URL/$GITHUB_WORKFLOW_REF" --issuer https://token.actions.githubusercontent.com
      - name: Find what the registry would refuse, before anything is released
        run: npx --no -- acle publish "$MANIFEST" --manifest-url "$MANIFEST_URL" --dry-run
      # A published release may be immutable, so its files are attached while it is a draft.
      # A second run takes the bundle that the first attached.
      - name: Make the GitHub release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          draft=$(gh release view "v$VERSION" --json isDraft --jq .isDraft) ||
            gh release create "v$VERSION" --draft --target "$GITHUB_SHA" --generate-notes
          if [ "$draft" = false ]; then
            gh release download "v$VERSION" --pattern "$(basename "$MANIFEST").sigstore.json" --dir "$(dirname "$MANIFEST")" --clobber
          else
            gh release upload "v$VERSION" "$MANIFEST" "$MANIFEST.sigstore.json" --clobber
            gh release edit "v$VERSION" --draft=false
          fi
      - name: Publish to npm
        run: npm view "$(jq -r .name package.json)@$VERSION" version || npm publish --provenance "$RUNNER_TEMP"/*.tgz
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
