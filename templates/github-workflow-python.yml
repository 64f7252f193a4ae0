# Releases a Python MCP server with a signed manifest. Save it as .github/workflows/release.yml,
# commit the manifest and uv.lock, and set the four values under `env`. SERVER is the
# command that you drafted it with. Write ${name} in it for a path that the manifest names so.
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
  SERVER: uv run my-server
  ACLE: git+https://example.com/acle.git#COMMIT # where npm installs acle from
  ACLE_REGISTRY: https://registry.modelcontextprotocol.io

permissions: {}
concurrency: release

jobs:
  release:
    if: inputs.revoke == ''
    runs-on: ubuntu-24.04
    permissions:
      contents: write # for the release
      id-token: write # for Sigstore, PyPI and the registry
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: astral-sh/setup-uv@v6
      - name: Build
        run: |
          npm install --global "$ACLE"
          uv sync --locked
          uv build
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
          acle manifest init --update --out "$MANIFEST" "${vars[@]}" -- "${server[@]}"
          acle manifest diff "$RUNNER_TEMP/committed.json" "$MANIFEST" --fail-on change
          cp "$RUNNER_TEMP/committed.json" "$MANIFEST"
      - name: Lint
        run: acle manifest lint "$MANIFEST"
      - name: Sign
        run: acle manifest sign "$MANIFEST" --keyless
      - name: Check that the wheel holds the signed code
        run: |
          acle manifest verify "$MANIFEST" --tarball dist/*.whl \
            --identity "$GITHUB_SERVER_URL/$GITHUB_WORKFLOW_REF" --issuer https://token.actions.githubusercontent.com
      - name: Find what the registry would refuse, before anything is released
        run: acle publish "$MANIFEST" --manifest-url "$MANIFEST_URL" --dry-run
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
      - name: Publish to PyPI
        run: uv publish --trusted-publishing always --check-url https://pypi.org/simple/
      - name: Publish to the registry
        run: acle publish "$MANIFEST" --manifest-url "$MANIFEST_URL"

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
          npm install --global "$ACLE"
          acle registry revoke "$(jq -r .name "$MANIFEST")@$VERSION" --reason="$REASON" --keyless
