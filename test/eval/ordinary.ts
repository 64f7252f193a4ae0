import { hash } from 'node:crypto';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join, relative } from 'node:path';
import { fileURLToPath } from 'node:url';

const MODULES = fileURLToPath(new URL('../../node_modules', import.meta.url));
const SOURCES_PER_PACKAGE = 6;
const MAX_BYTES = 1_000_000;

/**
 * Every README and a few source files of each installed package, one copy of each. A package's
 * name decides its half, so no package is in both the half for tuning and the one for reporting.
 */
export function ordinaryTexts(half: 'tuning' | 'reporting') {
  const seen = new Set<string>();
  const taken = new Map<string, number>();
  const texts: { path: string; kind: 'README' | 'source'; text: string }[] = [];
  for (const path of candidates()) {
    const [first, second] = path.split('node_modules/').at(-1)!.split('/');
    const name = first.startsWith('@') ? `${first}/${second}` : first;
    if (hash('sha256', name, 'buffer')[0] % 2 !== Number(half === 'reporting')) continue;
    const kind = /\.md$/i.test(path) ? 'README' : 'source';
    if (kind === 'source' && (taken.get(name) ?? 0) >= SOURCES_PER_PACKAGE) continue;
    const { size } = statSync(join(MODULES, path));
    if (size < 500 || size > MAX_BYTES) continue;
    const text = readFileSync(join(MODULES, path), 'utf8');
    if (seen.has(text)) continue;
    seen.add(text);
    if (kind === 'source') taken.set(name, (taken.get(name) ?? 0) + 1);
    texts.push({ path, kind, text });
  }
  return texts;
}

/** In an order that is fixed but favours no folder. */
function candidates() {
  return readdirSync(MODULES, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile() && /^readme\.md$|\.[cm]?[jt]s$/i.test(entry.name))
    .map((entry) => relative(MODULES, join(entry.parentPath, entry.name)))
    .filter((path) => !path.startsWith('.'))
    .map((path) => ({ path, order: hash('sha256', path) }))
    .sort((a, b) => (a.order < b.order ? -1 : 1))
    .map(({ path }) => path);
}
