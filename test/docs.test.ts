import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { ROOT } from './support/cli.js';

const read = (file: string) => readFileSync(join(ROOT, file), 'utf8');
const prose = (page: string) => read(page).replace(/^ *```[^]*?^ *```/gm, '');

function filesIn(folder: string, name: RegExp) {
  const paths = readdirSync(join(ROOT, folder), { recursive: true, encoding: 'utf8' });
  return paths.filter((path) => name.test(path)).map((path) => join(folder, path));
}

/** The anchors that GitHub gives a page's headings. */
function anchorsOf(page: string) {
  return [...prose(page).matchAll(/^#+ (.+)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

/** Where a page's relative links lead, as `PATH` or `PATH#ANCHOR` from the root. */
function linksOf(page: string) {
  return [...prose(page).matchAll(/\]\((?!https?:)([^)#]*)(#[^)]+)?\)/g)].map(
    ([, path, anchor = '']) => (path ? join(dirname(page), path) : page) + anchor,
  );
}

function isBroken(link: string) {
  const [path, anchor] = link.split('#');
  return !existsSync(join(ROOT, path)) || (!!anchor && !anchorsOf(path).includes(anchor));
}

describe('the manual', () => {
  const manual = filesIn('docs', /\.md$/);
  const others = ['README.md', 'SECURITY.md', 'CHANGELOG.md', 'test/vectors/README.md'];

  it('has no broken link or anchor', () => {
    const links = ['README.md#limits', 'README.md#no-such-heading', 'docs/no-such-page.md'];
    expect(links.map(isBroken)).toEqual([false, true, true]);
    const broken = [...manual, ...others].flatMap((page) =>
      linksOf(page)
        .filter(isBroken)
        .map((link) => `${page}: ${link}`),
    );
    expect(broken).toEqual([]);
  });

  it('is listed whole in the README', () => {
    const listed = linksOf('README.md');
    expect(manual.filter((page) => !listed.includes(page))).toEqual([]);
  });

  it('has each page that a message, comment or template names', () => {
    const named = ['src', 'gate-runtime', 'templates']
      .flatMap((folder) => filesIn(folder, /\.(tsx?|js|ya?ml|service)$|Containerfile$/))
      .flatMap((file) => read(file).match(/(?<!\/)docs\/[\w/-]+\.md(#[\w-]+)?/g) ?? []);
    expect(named).not.toEqual([]);
    expect(named.filter(isBroken)).toEqual([]);
  });

  it('lists the commands as they are now; "npm run docs" updates the page', () => {
    const script = join(ROOT, 'bin', 'commands-page.js');
    const page = execFileSync(process.execPath, [script], { encoding: 'utf8' });
    expect(read('docs/reference/commands.md')).toBe(page);
  });

  it('lists every error code under its exit status', () => {
    const codes = filesIn('src/core', /(^|\/)errors(\/.*)?\.ts$/)
      .flatMap((file) => [...read(file).matchAll(/^ {2}(\w+): (\d),$/gm)])
      .map(([, code, exit]) => `${code} ${exit}`);
    const listed = read('docs/reference/errors.md')
      .split(/^## Exit /m)
      .flatMap((part) =>
        [...part.matchAll(/^- `(\w+)`/gm)].map(([, code]) => `${code} ${part[0]}`),
      );
    expect(codes).toContain('usage 2');
    expect(listed.sort()).toEqual(codes.sort());
  });
});
