import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { parse } from 'yaml';

import { findPackage } from '../../../gate-runtime/workload/launchers/node/packages.js';
import type { Code } from '../../../gate-runtime/workload/sources/program.js';
import { AcleError, orUndefined } from '../../core/errors/errors.js';
import { digestBytes } from '../../core/json/digest.js';
import { type Json, type JsonObject, objectOf, own } from '../../core/json/json.js';
import type { DeclaredWorkload } from '../../core/manifest/format.js';
import { DESCRIPTOR, digestPackedForm } from '../../core/manifest/packed-form.js';
import { isFile, jsonOf, stringOf, textOf } from '../../core/platform/disk.js';
import { ancestors } from '../../core/platform/paths.js';
import { quote } from '../../core/text/text.js';

const DEPENDENCIES = ['dependencies', 'optionalDependencies', 'peerDependencies'];
const SETTINGS = { pnpm: 'pnpm-workspace.yaml', yarn: '.yarnrc.yml' };
/** The members of `publishConfig` that each packer puts in the place of the package's own. */
const OVERRIDES = {
  pnpm: 'bin engines type imports main module typings types exports browser esnext es2015 unpkg umd:main os cpu libc typesVersions',
  yarn: 'type main browser module exports imports bin',
};

/** Both digests of a checkout's package.json. Any packer may be the one to pack it. */
export function signDescriptor({ root, files }: Code): DeclaredWorkload['packageJson'] {
  const descriptor = jsonOf(join(root, DESCRIPTOR));
  const isCheckout = files.includes(DESCRIPTOR) && !root.includes('/node_modules/');
  if (!isCheckout || descriptor['private'] === true) return undefined;
  const packer = packerOf(root);
  const overrides = Object.entries(objectOf(descriptor['publishConfig'])).filter(
    ([key]) => packer && OVERRIDES[packer].split(' ').includes(key),
  );
  const resolved = DEPENDENCIES.filter((key) => key in descriptor).map((key): [string, Json] => {
    const ranges = Object.entries(objectOf(descriptor[key]));
    return [
      key,
      Object.fromEntries(
        ranges.map(([name, it]) => [name, publishedRange(name, stringOf(it) ?? '', root)]),
      ),
    ];
  });
  return {
    source: digestBytes(readFileSync(join(root, DESCRIPTOR))),
    packed: digestPackedForm({ ...descriptor, ...Object.fromEntries([...overrides, ...resolved]) }),
  };
}

function packerOf(root: string): 'pnpm' | 'yarn' | undefined {
  for (const folder of ancestors(root)) {
    const named = stringOf(jsonOf(join(folder, DESCRIPTOR))['packageManager']) ?? '';
    const has = (file: string): boolean => isFile(join(folder, file));
    if (named.startsWith('pnpm@') || has(SETTINGS.pnpm) || has('pnpm-lock.yaml')) return 'pnpm';
    // Yarn 1 packs the file as it is.
    if (/^yarn@(?!1\.)/.test(named) || has(SETTINGS.yarn)) return 'yarn';
  }
  return undefined;
}

/** What stands in a release for `workspace:` and `catalog:`. */
function publishedRange(name: string, range: string, root: string): string {
  const [, protocol, rest = ''] = /^(workspace|catalog):(.*)$/.exec(range) ?? [];
  if (protocol === undefined) return range;
  const found =
    protocol === 'catalog' ? inCatalog(name, rest, root) : inWorkspace(name, rest, root);
  if (found !== undefined) return found;
  const cause = `package.json asks for ${quote(name)} as ${quote(range)}, which can't be found.`;
  throw new AcleError(
    'input_invalid',
    `${cause} Install the workspace's packages, and draft again.`,
  );
}

function inWorkspace(name: string, wanted: string, root: string): string | undefined {
  const [, alias, range = ''] = /^(?:(@?[^@]+)@)?(.*)$/.exec(wanted) ?? [];
  const isPath = range.startsWith('.');
  const folder = isPath ? join(root, range) : findPackage(name, root)?.real;
  const { name: real, version } = folder === undefined ? {} : jsonOf(join(folder, DESCRIPTOR));
  const prefix =
    alias === undefined && (real ?? name) === name ? '' : `npm:${alias ?? stringOf(real)}@`;
  if (!isPath && !/^[*^~]?$/.test(range)) return prefix + range;
  return typeof version === 'string'
    ? prefix + (/^[\^~]$/.test(range) ? range : '') + version
    : undefined;
}

function inCatalog(name: string, catalog: string, root: string): string | undefined {
  const file = ancestors(root)
    .flatMap((at) => Object.values(SETTINGS).map((it) => join(at, it)))
    .find(isFile);
  const settings = objectOf(
    orUndefined(() => parse(textOf(file ?? ''), { schema: 'failsafe' }) as JsonObject),
  );
  const named = own(objectOf(settings['catalogs']), catalog || 'default');
  const isDefault = catalog === '' || catalog === 'default';
  return stringOf(own(objectOf(named ?? (isDefault ? settings['catalog'] : undefined)), name));
}
