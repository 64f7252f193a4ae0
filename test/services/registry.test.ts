import { describe, expect, test } from 'vitest';

import { trustedSigners } from '../../src/core/manifest/trust.js';
import { pullManifest } from '../../src/core/registry/pull.js';
import { looksAlike, searchRegistry } from '../../src/core/registry/search.js';
import { Home } from '../../src/core/storage/home.js';
import { scratch } from '../support/cli.js';
import { sampleManifest, signWith, trustedAuthor } from '../support/manifests.js';
import { startRegistry } from '../support/registry.js';
import { standInSigstore } from '../support/sigstore.js';

const [author, stranger] = [await trustedAuthor(), await trustedAuthor()];
const refuses = (work: Promise<unknown>, code: string) =>
  expect(work).rejects.toMatchObject({ code });
const get = async (url: string) => (await fetch(url)).json();

describe('uploads', () => {
  test("a name is its first signer's, and a version is for good", async () => {
    const { upload, client } = await startRegistry();
    const first = await author.sign();
    expect(await upload(first)).toMatchObject({ created: true });
    expect(await upload(await author.sign())).toMatchObject({ created: false });
    await refuses(upload(await author.sign({ description: 'Other.' })), 'publish_refused');
    await refuses(upload(await stranger.sign({ version: '2.0.0' })), 'signer_untrusted');
    const { intact } = await pullManifest(
      client,
      { name: 'com.example/fx', version: 'latest' },
      author.home,
    );
    expect(intact).toMatchObject({ bytes: first.bytes, bundle: first.bundle });
  });

  test('of two signers who race for a name, one gets it', async () => {
    const { upload } = await startRegistry();
    const both = [await author.sign(), await stranger.sign({ version: '2.0.0' })];
    const outcomes = await Promise.allSettled(both.map(upload));
    expect(outcomes.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
  });

  test('what is oversized, unsigned or mismatched stores nothing', async () => {
    const { upload, url } = await startRegistry();
    const good = await author.sign();
    await refuses(
      upload(await author.sign({ description: 'x'.repeat(4_200_000) })),
      'limit_exceeded',
    );
    await refuses(upload({ ...good, bytes: Buffer.alloc(8_000_000) }), 'limit_exceeded');
    await refuses(upload({ ...good, bundle: '' }), 'signature_invalid');
    await refuses(
      upload({ ...good, bytes: (await author.sign({ version: '2' })).bytes }),
      'signature_invalid',
    );
    await refuses(upload(await author.sign({ name: '../../etc' })), 'manifest_invalid');
    for (const version of ['latest', '^1.0.0', '1.x', '..', '1\0']) {
      await refuses(upload(await author.sign({ version })), 'publish_refused');
    }
    expect((await get(`${url}/v0.1/servers?include_deleted=true`)).servers).toEqual([]);
  });

  test('an operator can restrict namespaces and signers', async () => {
    const named = await startRegistry({ namespaces: ['com.example/*'] });
    await refuses(named.upload(await author.sign({ name: 'com.other/fx' })), 'publish_refused');
    expect(await named.upload(await author.sign())).toMatchObject({ created: true });
    const listed = await startRegistry({ signers: () => trustedSigners(author.home) });
    await refuses(listed.upload(await stranger.sign()), 'signer_untrusted');
    expect(await listed.upload(await author.sign())).toMatchObject({ created: true });
  });

  test('a keyless upload must be certified under its root', async () => {
    const [sigstore, rogue] = [await standInSigstore(), await standInSigstore()];
    const { upload } = await startRegistry({ trustedRoot: sigstore.trustedRoot });
    await refuses(upload(await signWith(rogue.attest())), 'signature_invalid');
    expect(await upload(await signWith(sigstore.attest()))).toMatchObject({ created: true });
  });
});

describe('reads', async () => {
  const { upload, url, client } = await startRegistry();
  const odd = `x"; DROP TABLE versions; -- 100% \0\x1b[2J`;
  const fetcher = {
    fetch: {
      ...sampleManifest().tools.convert,
      definition: { name: 'fetch' },
      risk: 'high' as const,
      endpoints: ['*:443'],
    },
  };
  for (const version of ['1.9.0', '1.10.0', '1.2.0+a/b'])
    await upload(await author.sign({ version }));
  await upload(await author.sign({ name: 'com.example/web', description: odd, tools: fetcher }));
  await upload(await stranger.sign({ name: 'com.examp1e/fx' }));
  const home = await Home.open(scratch());
  const search = async (text: string, filters = {}) =>
    (await searchRegistry(client, text, { limit: 50, ...filters }, home)).hits;
  const names = async (text: string, filters = {}) =>
    (await search(text, filters)).map(({ name }) => name);

  test('the latest is the highest version, and any other can be had', async () => {
    const find = async (version: string) =>
      (await client.find({ name: 'com.example/fx', version }))?.server.version;
    expect([await find('latest'), await find('1.2.0+a/b'), await find('3')]).toEqual([
      '1.10.0',
      '1.2.0+a/b',
      undefined,
    ]);
    expect((await get(`${url}/v0.1/servers/com.example%2Ffx/versions`)).metadata.count).toBe(3);
  });

  test.each(['', '&search=EXAMP', '&search=e', '&search=XA'])(
    'pages give each version once (%j)',
    async (query) => {
      const seen: string[] = [];
      for (let cursor = '', pages = 0; cursor !== undefined && pages < 9; pages += 1) {
        const { servers, metadata } = await get(
          `${url}/v0.1/servers?limit=2&cursor=${cursor}${query}`,
        );
        seen.push(
          ...servers.map(
            ({ server }: { server: Record<string, string> }) => server.name + server.version,
          ),
        );
        cursor = metadata.nextCursor;
      }
      expect([seen.length, new Set(seen).size]).toEqual([5, 5]);
    },
  );

  // One description holds a quote and a NUL.
  test.each([
    ['%22', 1],
    ['%00', 1],
    ['ax', 0],
    ['%1F', 0],
    ['%F0%9F%98%80', 0],
  ])('a short search for %s finds only what holds that text', async (text, count) => {
    expect((await get(`${url}/v0.1/servers?search=${text}`)).metadata.count).toBe(count);
  });

  test('updated_since leaves out what is older', async () => {
    const count = async (year: number) =>
      (await get(`${url}/v0.1/servers?updated_since=${year}-01-01T00:00:00Z`)).metadata.count;
    expect([await count(2000), await count(2999)]).toEqual([5, 0]);
  });

  test.each(['/v0.1/servers?cursor=x', '/v0.1/servers?limit=-1', '/v0.1/servers/%zz/versions'])(
    '%s is a 400',
    async (path) => {
      expect((await fetch(url + path)).status).toBe(400);
    },
  );

  test('published and searched text is only text', async () => {
    expect(await search('"; DROP')).toMatchObject([{ description: odd }]);
    expect(await names('%')).toEqual(['com.example/web']);
    expect(await names('fx OR web')).toEqual([]);
    expect(await names('\0')).toEqual(['com.example/web']);
  });

  test('search filters by signer, risk, endpoint and lint', async () => {
    const { key } = stranger.anchor.signer as { key: string };
    expect(await names('', { signer: key })).toEqual(['com.examp1e/fx']);
    expect(await names('example', { risk: 'medium' })).toEqual(['com.example/fx']);
    expect(await names('example', { clean: true })).toEqual(['com.example/fx']);
    expect(await names('', { endpoint: 'other.test:443' })).toEqual(['com.example/web']);
  });

  test('search warns of look-alikes among the results, and of trusted names', async () => {
    expect((await search('fx')).map(({ looksLike }) => looksLike)).toEqual([
      ['com.examp1e/fx'],
      ['com.example/fx'],
    ]);
    expect((await searchRegistry(client, 'p1e', { limit: 9 }, author.home)).hits).toMatchObject([
      { looksLike: ['com.example/*'] },
    ]);
  });
});

test.each([
  ['com.exarnple/files', true],
  ['com.exmaple/files', true],
  ['com.Example/files', true],
  ['com.example/fi1es', true],
  ['com.example/file', false],
  ['com.example/files', false],
  ['org.other/files', false],
])('%s looks like com.example/files: %s', (name, alike) => {
  expect(looksAlike(name, 'com.example/files')).toBe(alike);
});
