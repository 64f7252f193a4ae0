import { sameJson } from '../../core/json/json.js';
import type { Manifest } from '../../core/manifest/format.js';
import type { Home } from '../../core/storage/home.js';
import { findConfigs } from '../wrap/configs.js';
import { added, entriesFor, valuesOf } from './entries.js';

type Kept = Record<'vars' | 'env', Record<string, string>>;

/** The values that a release was added with. Undefined unless all its entries agree. */
export async function keptValues(
  { name, version }: Manifest,
  home: Home,
): Promise<Kept | undefined> {
  const { configs = [] } = (await added.get(home, name)) ?? {};
  if (configs.length === 0) return undefined;
  const all: Kept[] = [];
  for (const config of findConfigs(configs, process.cwd(), [])) {
    // A client's broken file must not stop a call that needs nothing from it.
    const entries = await entriesFor(name, config, home.root).catch(() => undefined);
    if (entries === undefined) return undefined;
    for (const entry of entries.filter((it) => it.version === version)) {
      const { vars, env } = await valuesOf(entry);
      all.push({ vars: Object.fromEntries(vars), env: Object.fromEntries(env) });
    }
  }
  const [first] = all;
  return first && all.every((it) => sameJson(it, first)) ? first : undefined;
}
