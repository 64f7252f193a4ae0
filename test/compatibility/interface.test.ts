import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import ts from 'typescript';
import { expect, onTestFinished, test } from 'vitest';

import { startGate } from '../../gate-runtime/process/start.js';
import { AcleError, ERROR_CODES } from '../../src/core/errors/errors.js';
import { silentLog as log } from '../../src/core/errors/log.js';
import { ANY_LOOPBACK_PORT } from '../../src/core/http/listen.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { pinKeys } from '../../src/core/identity/trusted-keys.js';
import { LINT_RULES } from '../../src/core/manifest/lint/rules.js';
import { RegistryStore } from '../../src/core/registry/store.js';
import { RULE_IDS } from '../../src/core/scan/scan.js';
import * as library from '../../src/index.js';
import { issuerService } from '../../src/services/issuer/service.js';
import { serveRegistry } from '../../src/services/registry/server.js';
import { loadServiceRules } from '../../src/services/signed-api/rules.js';
import { listenFor } from '../../src/services/signed-api/server.js';
import { verifierService } from '../../src/services/verifier/service.js';
import { ROOT, scratch } from '../support/cli.js';
import { loopback } from '../support/loopback.js';
import { signedManifest } from '../support/manifests.js';
import { vector, vectorText } from '../support/vectors.js';

/*
 * The record has a line for each thing that a release's docs showed, and each must still be true. A line
 * that begins with `demand` is a rule for callers instead, and there may be no new one on what was
 * offered. FREEZE=1 adds today's lines to the record. It removes none. Add a route by hand.
 */

const RECORD = vectorText('interface.txt').trim().split('\n');
const read = (path: string) => readFileSync(join(ROOT, path), 'utf8');
const COMMANDS = JSON.parse(read('oclif.manifest.json')).commands;

function* commandLines(commands: object) {
  for (const [id, { args, flags, strict }] of Object.entries(commands)) {
    yield `command ${id}`;
    if (!strict) yield `command ${id} takes any number of arguments`;
    const inputs = [
      ...Object.values(args).map((arg, at) => [`${id} #${at + 1}`, arg]),
      ...Object.values(flags).map((flag) => [`${id} --${flag.name}`, flag]),
    ];
    for (const [name, input] of inputs) {
      yield `command ${name} ${input.type === 'boolean' ? 'is a switch' : 'takes a value'}`;
      if (name.includes('#')) yield `command ${name} is the ${input.name}`;
      if (input.multiple) yield `command ${name} repeats`;
      if (input.allowNo) yield `command ${name} can be negated`;
      if (input.char) yield `command ${name} is also -${input.char}`;
      if (input.env) yield `command ${name} is also $${input.env}`;
      if (input.default !== undefined) yield `command ${name} is by default ${input.default}`;
      for (const alias of input.aliases ?? []) yield `command ${name} is also --${alias}`;
      for (const option of input.options ?? []) yield `command ${name} may be ${option}`;
      if (input.required) yield `demand ${name} is required`;
      if (input.options) yield `demand ${name} is one of a list`;
      for (const other of input.dependsOn ?? []) yield `demand ${name} needs --${other}`;
      for (const other of input.exclusive ?? []) yield `demand ${name} excludes --${other}`;
    }
  }
}

function* libraryLines() {
  for (const [name, value] of Object.entries(library)) yield `library ${typeof value} ${name}`;
  for (const name of ['verifyManifest', 'verifyReceipt', 'GateTransport']) {
    yield `library ${name} needs ${library[name].length} arguments`;
  }
  for (const name of Object.getOwnPropertyNames(library.GateTransport.prototype)) {
    if (name !== 'constructor') yield `library GateTransport has ${name}`;
  }
  for (const file of ['src/index.ts', 'src/core/host/transport.ts']) {
    for (const node of ts.createSourceFile(file, read(file), ts.ScriptTarget.Latest).statements) {
      if (ts.isExportDeclaration(node)) {
        for (const { name } of node.exportClause.elements) yield `library export ${name.text}`;
      } else if (node.modifiers?.[0].kind === ts.SyntaxKind.ExportKeyword && node.name) {
        if (file === 'src/index.ts') yield `library export ${node.name.text}`;
        for (const { name } of ts.isInterfaceDeclaration(node) ? node.members : []) {
          yield `library ${node.name.text} has ${name.text}`;
        }
      }
    }
  }
  for (const path of Object.keys(JSON.parse(read('package.json')).exports)) yield `package ${path}`;
  for (const name of readdirSync(join(ROOT, 'schemas'))) yield `package ./schemas/${name}`;
}

const offered = (commands = COMMANDS) => [
  ...commandLines(commands),
  ...libraryLines(),
  ...ERROR_CODES.map((code) => `error ${code} exits ${new AcleError(code, '').exitStatus}`),
  ...RULE_IDS.map((id) => `rule of the scan ${id}`),
  ...Object.keys(LINT_RULES).map((id) => `rule of lint ${id}`),
];

/** Whether a command line that worked could break this demand. */
function binds(demand: string) {
  const [, id, input, verb, other] = demand.split(' ');
  const has = (name: string) => RECORD.some((line) => line.startsWith(`command ${id} ${name} `));
  if (demand.endsWith('is required')) return RECORD.includes(`command ${id}`);
  return has(input) && (verb !== 'excludes' || has(other));
}

function breaks(lines: string[]) {
  const [now, then] = [new Set(lines), new Set(RECORD)];
  return [
    ...RECORD.filter((line) => !/^(demand|route) /.test(line) && !now.has(line)),
    ...lines.filter((line) => line.startsWith('demand ') && !then.has(line) && binds(line)),
  ];
}

test('commands, exports, error codes and rule ids are as they were released', () => {
  const lines = offered();
  expect(breaks(lines)).toEqual([]);
  if (!process.env.FREEZE) return;
  const all = [...new Set([...RECORD, ...lines])].sort();
  writeFileSync(vector('interface.txt'), `${all.join('\n')}\n`);
});

test.each([
  ['a new flag', { more: { name: 'more', exclusive: ['list'] } }, []],
  ['a lifted demand', { list: { name: 'list', type: 'boolean' } }, []],
  ['a renamed flag', { deny: { name: 'no', type: 'boolean' } }, ['--deny is a switch']],
  ['a new required flag', { more: { name: 'more', required: true } }, ['--more is required']],
  ['a new conflict', { gate: { name: 'gate', exclusive: ['list'] } }, ['--gate excludes --list']],
])('that check judges %s', (_, change, found) => {
  const approve = { ...COMMANDS.approve, flags: { ...COMMANDS.approve.flags, ...change } };
  const lines = breaks(offered({ ...COMMANDS, approve }));
  expect(lines.map((line) => line.replace(/^\w+ approve /, ''))).toEqual(found);
});

/** Each listener's origin. No server runs, so no gate is ready. */
async function listeners() {
  const { home, path: manifest } = await signedManifest();
  const { url: nowhere } = await loopback(() => [404, {}]);
  const gate = async (settings: object) => {
    const running = await startGate(settings, { home, log, trafficLog: log, isService: true });
    onTestFinished(running.close);
    return running;
  };
  const server = { manifest, url: `${nowhere}/rpc` };
  const one = await gate({ ...server, metricsListen: 0 });
  const several = await gate({ servers: { fx: server } });

  await pinKeys(home, 'client', [await homeKey(home, 'gate')]);
  await pinKeys(home, 'verifier', [await homeKey(home, 'verifier')]);
  const setup = {
    ...(await loadServiceRules(home, { manifest }, log)),
    home,
    clock: Date.now,
    log,
  };
  const serve = async (service) => listenFor(await service, ANY_LOOPBACK_PORT, undefined);
  const verifier = await serve(verifierService({ ...setup, makers: [] }));
  const issuer = await serve(
    issuerService({ ...setup, gate: nowhere, oauth: { issuer: nowhere } }),
  );

  const database = join(scratch(), 'registry.db');
  copyFileSync(vector('manifest/registry.db'), database);
  const store = await RegistryStore.open(database);
  onTestFinished(() => store.close());
  const registry = await serveRegistry(store, { namespaces: [] }, ANY_LOOPBACK_PORT, log);
  for (const { close } of [verifier, issuer, registry]) onTestFinished(close);
  return {
    ...{ gate: one.origin, gates: several.origin, metrics: one.metricsUrl },
    ...{ verifier: verifier.url, issuer: issuer.url, registry: registry.url },
  };
}

test('every route answers as it did, and not as an unknown one does', async () => {
  const known = await listeners();
  const ask = async (listener: string, method: string, path: string) => {
    const response = await fetch(new URL(path, known[listener]), { method });
    const [, code] = /^\{.*?"code":"(\w+)"/.exec(await response.text()) ?? [];
    return [response.status, code ?? []].flat().join(' ');
  };
  const routes = RECORD.filter((line) => line.startsWith('route '));
  expect(new Set(routes.map((line) => line.split(' ')[1]))).toEqual(new Set(Object.keys(known)));
  for (const line of routes) {
    const [, listener, method, path, , ...answer] = line.split(' ');
    expect.soft(await ask(listener, method, path), line).toBe(answer.join(' '));
    expect.soft(await ask(listener, method, '/unknown'), line).not.toBe(answer.join(' '));
  }
});
