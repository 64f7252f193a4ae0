import { lookup } from 'node:dns/promises';

import { describe, expect, it, vi } from 'vitest';

import { decide, grantsOf } from '../../../../gate-runtime/guards/egress/decide.js';
import { findRoute } from '../../../../gate-runtime/guards/egress/dial.js';
import { AttemptSet, Windows } from '../../../../gate-runtime/guards/egress/windows.js';
import { spaceOf } from '../../../../gate-runtime/sandbox/address.js';

// A stand-in for the system's resolver. Nothing in this file opens a socket.
vi.mock('node:dns/promises');
const resolvesTo = (...addresses: string[]) =>
  vi.mocked(lookup).mockResolvedValue(addresses.map((address) => ({ address })) as never);

function kindOf(endpoint: string, declared: string[], narrowed = declared, blocked: string[] = []) {
  return decide(endpoint, { open: grantsOf(declared, narrowed), blocked, observing: false }).kind;
}

describe('an entry', () => {
  it.each([
    ['*.a.test:443', 'b.a.test:443', 'declared'],
    ['*.a.test:443', 'c.b.a.test:443', 'declared'],
    ['*.a.test:443', 'a.test:443', 'undeclared'],
    ['*.a.test:443', 'xa.test:443', 'undeclared'],
    ['*.a.test:443', 'b.a.test:9999', 'undeclared'],
    ['*:443', 'a.test:443', 'declared'],
    ['*:443', '93.184.216.34:443', 'declared'],
    ['*:443', 'a.test:80', 'undeclared'],
    ['localhost:5432', '[::1]:5432', 'declared'],
    ['localhost:5432', '127.0.0.2:5432', 'undeclared'],
    ['10.1.2.3:443', '10.1.2.3:443', 'declared'],
  ])('%s makes %s %s', (entry, endpoint, kind) => expect(kindOf(endpoint, [entry])).toBe(kind));

  it.each(['localhost', '127.0.0.1', '[::1]', '10.1.2.3', '169.254.169.254', '[fd00::1]'])(
    'for any public host does not open %s, even when narrowed to it',
    (host) => {
      const endpoint = `${host}:443`;
      expect(kindOf(endpoint, ['*:443'])).toBe('undeclared');
      expect(kindOf(endpoint, ['*:443'], [endpoint])).toBe('undeclared');
      expect(kindOf(endpoint, [endpoint], ['*:443'])).toBe('declared');
    },
  );

  it('opens only the part that it was narrowed to', () => {
    expect(kindOf('b.a.test:443', ['*.a.test:443'], ['b.a.test:443'])).toBe('declared');
    expect(kindOf('c.a.test:443', ['*.a.test:443'], ['b.a.test:443'])).toBe('undeclared');
    expect(kindOf('b.test:443', ['*.a.test:443'], ['b.test:443'])).toBe('undeclared');
  });

  it('yields to the blocked list if it is wider, however it was narrowed', () => {
    const stats = ['stats.a.test:443'];
    expect(kindOf(stats[0]!, ['*:443'], ['*:443'], stats)).toBe('blocked');
    expect(kindOf(stats[0]!, ['*:443'], stats, stats)).toBe('blocked');
    expect(kindOf(stats[0]!, stats, stats, ['*.a.test:443'])).toBe('declared');
  });
});

describe('observing', () => {
  it.each([
    ['undeclared', ['localhost', '127.0.0.1', '127.9.9.9', '[::1]', '172.17.0.1', '[fd00::1]']],
    ['observed', ['a.test', '93.184.216.34']],
  ])('leaves these %s: %j', (kind, hosts) => {
    const terms = { open: grantsOf(['localhost:81']), blocked: [], observing: true };
    for (const host of hosts) expect(decide(`${host}:80`, terms).kind).toBe(kind);
    expect(decide('127.0.0.1:81', terms).kind).toBe('declared');
  });
});

describe('an address', () => {
  it.each([
    ['loopback', ['127.8.8.8', '::1', '::ffff:127.0.0.1']],
    ['private', ['10.0.0.1', '172.16.0.1', '192.168.1.1', '100.64.0.1', 'fc00::1', '::ffff:a00:1']],
    ['special', ['169.254.169.254', 'fd00:ec2::254', '168.63.129.16', '100.100.100.200']],
    ['special', ['0.0.0.0', '::', 'fe80::1%eth0', '224.0.0.1', '255.255.255.255']],
    ['special', ['64:ff9b::a00:1', '2002:a00:1::', '::a00:1']],
    ['public', ['93.184.216.34', '2606:2800:220:1::1', '64:ff9b::5db8:d822']],
  ])('is %s: %j', (space, addresses) => {
    expect(addresses.map(spaceOf)).toEqual(addresses.map(() => space));
  });
});

describe('a route', () => {
  const direct = { resolve: new Map<string, string>() };
  const proxied = { ...direct, proxy: new URL('http://proxy.test:3128') };

  it('holds the very addresses that were checked', async () => {
    resolvesTo('93.184.216.34');
    const route = { addresses: ['93.184.216.34'], port: 443 };
    expect(await findRoute('a.test:443', true, direct)).toEqual(route);
  });

  it.each(['127.0.0.1', '::ffff:127.0.0.1', '10.0.0.1', '169.254.169.254'])(
    'is refused if the name also resolves to %s, unless the operator maps it',
    async (address) => {
      resolvesTo('93.184.216.34', address);
      await expect(findRoute('a.test:443', true, direct)).rejects.toThrow(/needs --resolve/);
      await expect(findRoute('a.test:443', true, proxied)).rejects.toThrow(/needs --resolve/);
      const resolve = new Map([['a.test', address]]);
      expect(await findRoute('a.test:443', true, { resolve })).toMatchObject({
        addresses: [address],
      });
    },
  );

  it('leads to a link-local address only if that is declared', async () => {
    await expect(findRoute('169.254.169.254:80', false, direct)).rejects.toThrow(/link-local/);
    expect(await findRoute('169.254.169.254:80', true, direct)).toMatchObject({ port: 80 });
  });

  it("goes through the operator's proxy unless it is private", async () => {
    vi.mocked(lookup).mockRejectedValue(new Error('ENOTFOUND'));
    expect(await findRoute('a.test:443', true, proxied)).toHaveProperty('proxy');
    expect(await findRoute('10.1.2.3:443', true, proxied)).not.toHaveProperty('proxy');
  });
});

it('keeps a violation that follows a flood of blocked attempts', () => {
  const attempts = new AttemptSet();
  for (let n = 0; n < 1000; n += 1)
    attempts.add({ endpoint: `${n}`, reason: '', verdict: 'blocked' });
  expect(attempts.add({ endpoint: 'a.test:443', reason: '', verdict: 'violation' })).toBe(true);
  expect(attempts.list().length).toBeLessThan(300);
});

it('tells of more endpoints than a receipt holds, and says where each record stops', () => {
  const [told, stops]: [unknown[], unknown[]] = [[], []];
  const windows = new Windows({
    always: [],
    blocked: [],
    mode: 'observe',
    onAttempt: (attempt) => told.push(attempt),
    onTooMany: (...said) => stops.push(said),
  });
  const call = windows.begin({ declared: [], endpoints: [] }, 'observe');
  const contact = (from: number, to: number) => {
    for (let port = from; port < to; port += 1) windows.contact(`a.test:${port}`);
  };
  contact(1, 200);
  expect(call.complete).toBe(true);
  contact(200, 301);
  expect([told.length, call.complete, stops]).toEqual([300, false, []]);
  contact(301, 10_100);
  expect([told.length, stops]).toEqual([10_000, [['observed', 10_000]]]);
});
