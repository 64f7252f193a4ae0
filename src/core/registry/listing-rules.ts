import { isLoopbackHost } from '../http/listen.js';
import { isArray, type Json, type JsonObject, objectOf } from '../json/json.js';
import { stringOf } from '../platform/disk.js';
import { quote } from '../text/text.js';

/* What the MCP registry's validators refuse in a server.json, where that shows without a network. */

const NAME = /^[a-z\d][a-z\d.-]*[a-z\d]\/[a-z\d][\w.-]*[a-z\d]$/i;
const REPOSITORY = /^https?:\/\/(?:www\.)?(github|gitlab)\.com\/[\w.-]+\/[\w.-]+\/?$/;
const RELEASE_ASSET =
  /^https:\/\/(www\.)?(github\.com\/[^/]+\/[^/]+\/releases\/download\/[^/]+\/[^/]+|gitlab\.com\/.+\/-\/(releases\/[^/]+\/downloads\/[^/]+|package_files\/\d+\/download))$/;
const OCI_HOST =
  /^(docker\.io|(registry-1|index)\.docker\.io|ghcr\.io|quay\.io|mcr\.microsoft\.com|.+\.pkg\.dev|.+\.azurecr\.io)$/;

/** The kinds of package that have a version, and the only index that each may come from. */
const INDEXES: ReadonlyMap<string, string> = new Map([
  ['npm', 'https://registry.npmjs.org'],
  ['pypi', 'https://pypi.org'],
  ['nuget', 'https://api.nuget.org/v3/index.json'],
  ['cargo', 'https://crates.io'],
]);

export function itemsOf(list: Json | undefined): JsonObject[] {
  return isArray(list) ? list.map(objectOf) : [];
}

export function* listingFaults(server: JsonObject): Generator<string> {
  const { name, title, websiteUrl, repository, icons, packages, remotes } = server;
  if (!NAME.test(stringOf(name) ?? '')) {
    yield 'Both parts of the name must start and end with a letter or digit, and have two characters.';
  }
  if (stringOf(title)?.trim() === '') yield 'The title is blank. Write one, or leave it out.';
  if (websiteUrl !== undefined && !/^https:\/\/[^\s"'<>]+$/.test(stringOf(websiteUrl) ?? '')) {
    yield 'websiteUrl must be an https:// URL with no space, quote or angle bracket.';
  }
  if (itemsOf(icons).some(({ src }) => !stringOf(src)?.startsWith('https://'))) {
    yield "Each icon's src must be an https:// URL.";
  }
  if (repository !== undefined) yield* repositoryFaults(objectOf(repository));
  for (const [index, item] of itemsOf(packages).entries()) {
    for (const fault of packageFaults(item)) yield `packages[${index}]: ${fault}`;
  }
  for (const [index, { url, variables }] of itemsOf(remotes).entries()) {
    const parsed = filled(url, Object.keys(objectOf(variables)));
    if (typeof parsed === 'string') yield `remotes[${index}]: ${parsed}`;
    else if (
      parsed.protocol !== 'https:' ||
      isLoopbackHost(parsed.hostname) ||
      parsed.hostname.endsWith('.localhost')
    ) {
      yield `remotes[${index}]: The url must be https://, on a host that others can reach.`;
    }
  }
}

function* repositoryFaults({ url, source, subfolder }: JsonObject): Generator<string> {
  if (REPOSITORY.exec(stringOf(url) ?? '')?.[1] !== source) {
    yield 'repository needs the source "github" or "gitlab", and a url such as https://github.com/OWNER/NAME there.';
  }
  const parts = stringOf(subfolder) ? stringOf(subfolder)?.split('/') : [];
  if (parts?.some((part) => !/^[\w.-]+$/.test(part) || /^\.\.?$/.test(part))) {
    yield 'repository.subfolder must be a plain relative path, such as src/server.';
  }
}

function* packageFaults(item: JsonObject): Generator<string> {
  const { version, registryBaseUrl, fileSha256 } = item;
  const [type = '', identifier = ''] = [
    stringOf(item['registryType']),
    stringOf(item['identifier']),
  ];
  const index = INDEXES.get(type);
  if (identifier.includes(' ')) yield 'The identifier can have no space.';
  if (type !== 'mcpb' && fileSha256) yield 'Only an mcpb package has a fileSha256. Remove it.';
  if (index !== undefined) {
    if (!version) yield `A ${type} package needs a version.`;
    if ((registryBaseUrl || index) !== index)
      yield `registryBaseUrl must be ${index}, or be left out.`;
  } else if (type === 'oci' || type === 'mcpb') {
    if (registryBaseUrl) yield 'Leave out registryBaseUrl, and write it in the identifier.';
    yield* type === 'oci' ? imageFaults(identifier, version) : bundleFaults(identifier, fileSha256);
  } else {
    yield `The registryType ${quote(type)} is not one of ${[...INDEXES.keys()].join(', ')}, oci and mcpb.`;
  }
  const args = [...itemsOf(item['runtimeArguments']), ...itemsOf(item['packageArguments'])];
  yield* args.flatMap((it) => argumentFault(it) ?? []);
  const { type: transport, url } = objectOf(item['transport']);
  const names = [...args, ...itemsOf(item['environmentVariables'])].flatMap((it) => [
    it['name'],
    it['valueHint'],
  ]);
  const parsed =
    transport === 'stdio' ? url && 'A stdio transport has no url.' : filled(url, names);
  if (typeof parsed === 'string' && parsed !== '') yield parsed;
}

function* imageFaults(identifier: string, version: Json | undefined): Generator<string> {
  if (version) yield 'Leave out the version, and write it as the tag in the identifier.';
  const host = /^([^/]*[.:][^/]*)\//.exec(identifier)?.[1] ?? 'docker.io';
  if (!OCI_HOST.test(host))
    yield `The registry takes no image from ${quote(host)}. Use docker.io or ghcr.io.`;
}

function* bundleFaults(identifier: string, digest: Json | undefined): Generator<string> {
  if (!/^[a-f\d]{64}$/.test(stringOf(digest) ?? ''))
    yield 'An mcpb package needs its fileSha256, in hex.';
  if (!RELEASE_ASSET.test(identifier) || !/mcp/i.test(identifier)) {
    yield 'The identifier must be the https:// URL of a GitHub or GitLab release asset, with "mcp" in it.';
  }
}

function argumentFault({
  type,
  name,
  value,
  valueHint,
  default: fallback,
}: JsonObject): string | undefined {
  if (type === 'positional') {
    return (value ?? valueHint) === undefined
      ? 'A positional argument needs a value or a valueHint.'
      : undefined;
  }
  if (type !== 'named') return 'An argument needs the type "named" or "positional".';
  if (typeof name !== 'string' || !/^[^<> $]+$/.test(name)) {
    return 'A named argument needs a name such as --port, with no value in it.';
  }
  const repeats = [value, fallback].some((it) => stringOf(it)?.startsWith(name));
  return repeats ? `The value of ${quote(name)} must not repeat that name.` : undefined;
}

/** A transport's URL with its `{variables}` filled in, or what is wrong with it. */
function filled(url: Json | undefined, known: readonly (Json | undefined)[]): URL | string {
  const text = stringOf(url) ?? '';
  const unknown = [...text.matchAll(/\{([^}]+)\}/g)].find(([, name]) => !known.includes(name));
  if (unknown) return `The url has ${quote(unknown[0])}, which nothing defines.`;
  const plain = text
    .replace(/^\{[^}]+\}(?=:\/\/)/, 'https')
    .replace(/:\{[^}]+\}/g, ':8080')
    .replace(/\{[^}]+\}/g, 'example');
  return /^https?:\/\/[^/]/.test(plain) && URL.canParse(plain)
    ? new URL(plain)
    : 'The url must be an http:// or https:// URL.';
}
