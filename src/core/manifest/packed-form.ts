import { digestBytes, digestJson } from '../json/digest.js';
import { isObject, type JsonObject, objectOf, stringifyJson } from '../json/json.js';
import { tryParseJson } from '../json/parse-json.js';
import type { DeclaredWorkload } from './format.js';

/*
 * pnpm and Yarn rewrite package.json as they pack. So a manifest signs that file twice: its bytes in
 * the checkout, and what it will say once it is packed.
 */

export const DESCRIPTOR = 'package.json';

/** Neither an installer nor Node reads these in an installed package. */
const UNREAD = ['devDependencies', 'publishConfig', 'packageManager', 'pnpm', 'readme', 'gitHead'];
const INSTALL_SCRIPTS = ['preinstall', 'install', 'postinstall'];

/** A digest of what a package.json means to whoever installs it, however it is laid out. */
export function digestPackedForm(descriptor: JsonObject): string {
  const { name, bin, scripts, exports, imports } = descriptor;
  const commands =
    typeof bin === 'string' && typeof name === 'string'
      ? { [name.replace(/^@.*\//, '')]: bin }
      : objectOf(bin);
  const form: JsonObject = {
    ...descriptor,
    bin: Object.fromEntries(
      Object.entries(commands).map(([command, file]) => [
        command,
        typeof file === 'string' ? file.replace(/^\.\//, '') : file,
      ]),
    ),
    scripts: Object.fromEntries(
      Object.entries(objectOf(scripts)).filter(([it]) => INSTALL_SCRIPTS.includes(it)),
    ),
    // Node takes the first condition that fits, so here the order counts.
    exports: exports === undefined ? undefined : stringifyJson(exports),
    imports: imports === undefined ? undefined : stringifyJson(imports),
  };
  const kept = Object.entries(form).filter(
    ([key, value]) =>
      !UNREAD.includes(key) && !(isObject(value) && Object.keys(value).length === 0),
  );
  return digestJson(Object.fromEntries(kept));
}

/**
 * The digest of a release's files, in which a package.json that was packed as signed counts as the
 * checkout's.
 * @param descriptor reads package.json, whose bytes must be those in the listing
 */
export function digestRelease(
  listing: ReadonlyMap<string, string>,
  { packageJson }: Pick<DeclaredWorkload, 'packageJson'>,
  descriptor: () => Buffer,
): string {
  const files = Object.fromEntries(listing);
  const found = listing.get(DESCRIPTOR);
  if (packageJson && found !== undefined && found !== packageJson.source) {
    const bytes = descriptor();
    const isPacked =
      digestBytes(bytes) === found &&
      digestPackedForm(objectOf(tryParseJson(bytes))) === packageJson.packed;
    if (isPacked) files[DESCRIPTOR] = packageJson.source;
  }
  return digestJson(files);
}
