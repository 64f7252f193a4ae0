import { readFileSync, writeFileSync } from 'node:fs';
import { type AddressInfo, connect } from 'node:net';
import { createSecureContext, createServer } from 'node:tls';
import { once } from 'node:events';

import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';

import { silentLog } from '../../src/core/errors/log.js';
import { parseAddress } from '../../src/core/ledger/redis/address.js';
import { Link, script } from '../../src/core/ledger/redis/link.js';
import { until } from '../support/deployment.js';
import { lacks } from '../support/programs.js';
import { freePort, redisServer } from '../support/redis.js';
import { selfSigned } from '../support/roles.js';

async function ask(url: string, env = {}) {
  const link = await Link.open(parseAddress(`${url}&timeout=1500`, env), '{t}', silentLog);
  return link.run(script('return ARGV[1]', false), ['{t}'], 'heard').finally(() => link.close());
}

describe.skipIf(lacks('redis-server', 'openssl'))('Redis over TLS', () => {
  let ours, other, mutual;
  beforeAll(async () => {
    [ours, other] = [await selfSigned('DNS:localhost'), await selfSigned('DNS:other.test')];
    mutual = `ca=${ours.cert}&cert=${ours.cert}&key=${ours.key}`;
  });

  /** It demands a client certificate, as Redis does by default. */
  async function start(settings: string[] = [], mode: string[] = [], shown = ours) {
    const tlsPort = await freePort();
    const files = [`tls-cert-file ${shown.cert}`, `tls-key-file ${shown.key}`];
    const tls = [`tls-port ${tlsPort}`, `tls-ca-cert-file ${ours.cert}`, ...files];
    const server = await redisServer([...tls, ...settings], mode);
    onTestFinished(() => server.stop());
    return { ...server, tlsPort };
  }

  /** A stand-in for a TLS front that has the right certificate only for who sends its name. */
  async function front(port: () => number) {
    const pair = ({ cert, key }) => ({ cert: readFileSync(cert), key: readFileSync(key) });
    const server = createServer(pair(other), (socket) => {
      const onward = connect(port(), '127.0.0.1').on('error', () => socket.destroy());
      socket
        .on('error', () => onward.destroy())
        .pipe(onward)
        .pipe(socket);
    });
    server.addContext('localhost', createSecureContext(pair(ours)));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    return (server.address() as AddressInfo).port;
  }

  test('takes a client certificate, and each failure names the setting that mends it', async () => {
    const { tlsPort, port } = await start();
    const at = `rediss://localhost:${tlsPort}`;
    expect(await ask(`${at}?${mutual}`)).toBe('heard');
    await expect(ask(`${at}?name=a`)).rejects.toThrow(/self-signed.*\?ca=FILE/);
    await expect(ask(`${at}?ca=${ours.cert}`)).rejects.toThrow(/\?cert=FILE&key=FILE/);
    const byAddress = `rediss://127.0.0.1:${tlsPort}?${mutual}`;
    await expect(ask(byAddress)).rejects.toThrow(/another name.*\?servername=NAME/);
    expect(await ask(`${byAddress}&servername=localhost`)).toBe('heard');
    await expect(ask(`rediss://localhost:${port}?${mutual}`)).rejects.toThrow(/speaks? TLS/);
    await expect(ask(`redis://localhost:${tlsPort}?name=a`)).rejects.toThrow(/rediss:\/\//);
    await expect(ask(`redis://localhost:${port}?${mutual}`)).rejects.toThrow(/needs rediss/);
    await expect(ask(`${at}?cert=${ours.cert}&key=${other.key}`)).rejects.toThrow(/and its key/);
    await expect(ask(`${at}?ca=${ours.key}`)).rejects.toThrow(/no PEM certificate/);
  });

  test('a Sentinel with an ACL user may announce an address, of a node with our name', async () => {
    const env = { ACLE_SENTINEL_USERNAME: 'gate', ACLE_SENTINEL_PASSWORD: 'a-password' };
    const [primary, stranger] = [await start(), await start([], [], other)];
    const { tlsPort } = await start(
      [
        'tls-replication yes',
        `sentinel monitor main 127.0.0.1 ${primary.tlsPort} 1`,
        `sentinel monitor strange 127.0.0.1 ${stranger.tlsPort} 1`,
        ...['user default off', 'user gate on >a-password allchannels +@all'],
      ],
      ['--sentinel'],
    );
    const both = `${ours.cert}.both`;
    writeFileSync(both, readFileSync(ours.cert, 'utf8') + readFileSync(other.cert, 'utf8'));
    const url = (name: string) =>
      `rediss+sentinel://localhost:${tlsPort}/${name}?${mutual.replace(ours.cert, both)}`;
    expect(await ask(url('main'), env)).toBe('heard');
    await expect(ask(url('strange'), env)).rejects.toThrow(/another name/);
    await expect(ask(url('main'), { ...env, ACLE_SENTINEL_USERNAME: '' })).rejects.toThrow(
      /ACLE_SENTINEL_USERNAME/,
    );
    await expect(ask(`rediss+sentinel://localhost:${tlsPort}/main?name=a`, env)).rejects.toThrow(
      /\?ca=FILE/,
    );
  });

  test('a cluster may announce addresses', async () => {
    const node = await start([
      'cluster-enabled yes',
      'tls-cluster yes',
      `cluster-port ${await freePort()}`,
      'cluster-announce-ip 127.0.0.1',
    ]);
    await node.command('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
    await until(async () => String(await node.command('CLUSTER', 'INFO')).includes('state:ok'));
    expect(await ask(`rediss+cluster://localhost:${node.tlsPort}?${mutual}`)).toBe('heard');
    await expect(ask(`rediss+cluster://localhost:${node.tlsPort}?name=a`)).rejects.toThrow(
      /\?ca=FILE/,
    );
  });

  test('a server and a Sentinel are each sent their name', async () => {
    const primary = await start();
    const named = await front(() => primary.port);
    expect(await ask(`rediss://localhost:${named}?ca=${ours.cert}`)).toBe('heard');
    const names = [
      'resolve-hostnames yes',
      'announce-hostnames yes',
      `monitor main localhost ${named} 1`,
    ];
    const sentinel = await start(
      names.map((line) => `sentinel ${line}`),
      ['--sentinel'],
    );
    const port = await front(() => sentinel.port);
    expect(await ask(`rediss+sentinel://localhost:${port}/main?ca=${ours.cert}`)).toBe('heard');
  });
});
