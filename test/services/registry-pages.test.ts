import { join } from 'node:path';

import axe from 'axe-core';
import { type Browser, chromium } from 'playwright-core';
import { afterAll, beforeAll, expect, test } from 'vitest';

import { withdraw } from '../../src/core/registry/withdraw.js';
import { trustedAuthor } from '../support/manifests.js';
import { startRegistry } from '../support/registry.js';

/** A folder to save a screenshot of each page in. */
const { SCREENSHOTS } = process.env;
const MARKUP = `<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>\u202e`;
const SERVER = 'servers/com.example/tracker';
const PAGES = {
  search: '',
  server: SERVER,
  revoked: `${SERVER}/1.0.0`,
  compare: 'compare/com.example/tracker?from=1.1.0&to=1.2.0',
  markup: 'servers/com.example/odd',
  missing: 'servers/com.example/none',
};

const { url, upload, client } = await startRegistry();
let browser: Browser;

function tracker(version: string, more: string[] = []) {
  const inputSchema = {
    type: 'object',
    properties: { key: { type: 'string', description: 'Such as OPS-12.' } },
  };
  const tool = (name: string, description: string) => ({
    definition: { name, description, inputSchema },
    endpoints: ['${site}:443'],
  });
  return {
    name: 'com.example/tracker',
    version,
    description: 'Reads and comments on the issues of your own tracker.',
    workload: {
      files: ['index.js'],
      digest: `sha256:${version.replaceAll('.', '').padEnd(64, 'a')}`,
    },
    launch: { registry: 'npm' as const, package: '@example/tracker', version, command: 'tracker' },
    server: {
      endpoints: more,
      writes: ['${cache}'],
      secrets: { TRACKER_TOKEN: { endpoints: ['${site}:443'] } },
    },
    tools: {
      get_issue: {
        ...tool('get_issue', 'Gives an issue with its comments.'),
        risk: 'low' as const,
      },
      add_comment: {
        ...tool('add_comment', `Comments on an issue${more.length ? ', in Markdown' : ''}.`),
        risk: 'medium' as const,
      },
    },
  };
}

beforeAll(async () => {
  const { sign, attest } = await trustedAuthor();
  const odd = {
    [MARKUP]: {
      risk: 'high' as const,
      endpoints: ['*:443'],
      definition: { name: MARKUP, description: MARKUP + 'x'.repeat(300) },
    },
  };
  const manifests = [
    tracker('1.0.0'),
    tracker('1.1.0'),
    tracker('1.2.0', ['stats.example.com:443']),
    { description: 'Converts between currencies.' },
    {
      name: 'com.example/odd',
      version: '1"><b>',
      description: MARKUP,
      instructions: MARKUP,
      tools: odd,
    },
  ];
  for (const manifest of manifests) await upload(await sign(manifest));
  const credentials = { method: undefined, domain: undefined, key: undefined, env: {} };
  for (const [version, status, reason] of [
    ['1.0.0', 'revoked', 'Logs its token.'],
    ['1.1.0', 'deprecated', 'Use 1.2.'],
  ] as const) {
    await withdraw(client, {
      release: { name: 'com.example/tracker', version },
      status,
      reason,
      attest,
      credentials,
    });
  }
  // No name resolves, so the browser reaches nothing but the registry.
  const args = ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1', '--no-proxy-server'];
  browser = await chromium.launch({ executablePath: '/usr/bin/chromium', args });
}, 180_000);

afterAll(() => browser.close());

test('a reader finds a server, its command and what an update widens', async () => {
  const page = await browser.newPage({ javaScriptEnabled: false });
  const response = await page.goto(url);
  expect(response?.headers()['content-security-policy']).toMatch(
    /^default-src 'none'; style-src 'self';/,
  );
  await page.getByRole('searchbox').fill('ISSUES');
  await page.getByRole('button').click();
  await page.waitForURL(/q=ISSUES/);
  await page.locator('main').getByRole('link').click();
  expect(await page.locator('.command').innerText()).toBe(
    `acle add com.example/tracker@1.2.0 --registry ${url}`,
  );
  expect(await page.locator('main').innerText()).toMatch(
    /use the secret TRACKER_TOKEN[^]*Comments on an issue[^]*key sha256:/,
  );
  await page.getByRole('link', { name: 'Changes since 1.1.0' }).click();
  await page.waitForURL(/compare/);
  expect(await page.locator('section').first().innerText()).toMatch(
    /may do more[^]*may now contact stats.example.com:443/,
  );
  await page.getByRole('link', { name: '1.1.0' }).click();
  expect(await page.locator('.notice.deprecated').innerText()).toContain('Use 1.2.');
  await page.getByRole('link', { name: '1.0.0', exact: true }).click();
  expect(await page.locator('.notice.revoked').innerText()).toContain('Logs its token.');
  expect(await page.locator('.command').count()).toBe(0);
}, 120_000);

test("an author's text and a search stay text", async () => {
  const page = await browser.newPage();
  for (const path of ['', PAGES.markup, `?q=${encodeURIComponent(`">${MARKUP}`)}`]) {
    await page.goto(`${url}/${path}`);
    expect(await page.locator('script, img, b').count()).toBe(0);
    expect(await page.locator('main').innerText()).toContain(MARKUP.replace('\u202e', '\\u202e'));
  }
}, 120_000);

test.each([
  ['light', 1100],
  ['dark', 360],
] as const)(
  'in %s at %i pixels, each page fits and axe finds nothing',
  { timeout: 180_000 },
  async (colorScheme, width) => {
    const page = await browser.newPage({ colorScheme, viewport: { width, height: 700 } });
    for (const [name, path] of Object.entries(PAGES)) {
      expect((await page.goto(`${url}/${path}`))?.status()).toBe(name === 'missing' ? 404 : 200);
      if (SCREENSHOTS)
        await page.screenshot({
          path: join(SCREENSHOTS, `${name}-${colorScheme}.png`),
          fullPage: true,
        });
      await page.evaluate(axe.source);
      const found = await page.evaluate(
        'axe.run({ preload: false }).then((it) => it.violations.map(({ id, nodes }) => [id, nodes[0].html]))',
      );
      expect([name, found, await page.evaluate('document.documentElement.scrollWidth')]).toEqual([
        name,
        [],
        width,
      ]);
    }
  },
);
