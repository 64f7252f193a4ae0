import { type Fault, faultError, jsonLocator, requireShape } from '../config/faults.js';
import { decodeText, parseUserJson } from '../config/user-file.js';
import { AcleError, messageOf } from '../errors/errors.js';
import { childPointer, objectOf, stringifyJson } from '../json/json.js';
import { tryParseJson } from '../json/parse-json.js';
import { Shape } from '../json/shape.js';
import { quote } from '../text/text.js';
import { format2KeyIn, Manifest, NEWEST_FORMAT, type Pinned } from './format.js';
import { needsInspection, rulesIn } from './inspection.js';
import { argumentFault, packageFileFault, pathFault } from './paths.js';
import { everyEndpoint, normaliseDeclared, variableOf } from './variables.js';

/** Real tool lists run to 76 KB; the rest is room for long lists of files. */
export const MAX_MANIFEST_BYTES = 4 * 1024 * 1024;

const shape = new Shape(Manifest);

type Check = (item: string) => string | undefined;

/** Reads a manifest, with its endpoints in their one spelling. It says nothing of who wrote it. */
export async function parseManifest(bytes: Uint8Array, source: string): Promise<Manifest> {
  if (bytes.length > MAX_MANIFEST_BYTES) {
    const cause = `${source} is over the ${MAX_MANIFEST_BYTES} bytes that a manifest may have.`;
    throw new AcleError('manifest_invalid', `${cause} ${adviceOnSize(bytes)}`);
  }
  const text = decodeText(bytes, source);
  const value = await parseUserJson(text, source, 'manifest_invalid');
  const { format } = objectOf(value);
  if (typeof format === 'number' && format > NEWEST_FORMAT) {
    const cause = `${source} has manifest format ${format}, and this acle reads only up to format ${NEWEST_FORMAT}.`;
    throw new AcleError('manifest_invalid', `${cause} Upgrade acle.`);
  }
  const locate = async (pointer: string): Promise<string> =>
    `${source}:${(await jsonLocator(text))(pointer)}`;
  const manifest = await requireShape(shape, value, 'manifest_invalid', locate);
  const [fault] = faultsOf(manifest);
  if (fault) throw faultError('manifest_invalid', await locate(fault.pointer), fault);
  for (const [, list] of endpointLists(manifest)) {
    list?.splice(0, list.length, ...new Set(list.map(normaliseDeclared)));
  }
  for (const rule of rulesIn(manifest)) rule.endpoint = normaliseDeclared(rule.endpoint);
  if (!needsInspection(manifest)) return manifest;
  const { inspectionFaults } = await import('./inspection-faults.js');
  const [misfit] = inspectionFaults(manifest);
  if (misfit) throw faultError('manifest_invalid', await locate(misfit.pointer), misfit);
  return manifest;
}

/** A manifest holds each tool's whole definition, so its size is reached before `limits.tools` is. */
function adviceOnSize(bytes: Uint8Array): string {
  const value = bytes.length > 16 * MAX_MANIFEST_BYTES ? null : tryParseJson(Buffer.from(bytes));
  const tools = objectOf(objectOf(value)['tools']);
  const [count, size] = [Object.keys(tools).length, stringifyJson(tools, 2).length];
  if (size < bytes.length / 2) return 'Check that it is the right file.';
  const room = Math.floor((count * MAX_MANIFEST_BYTES) / bytes.length);
  const advice = 'Have the server list fewer, or split it into several.';
  return `It has ${count} tools, and about ${room} of that size fit. ${advice}`;
}

/** It gets the lowest format that holds its keys, so that the most releases can read it. */
export function formatManifest(manifest: Manifest): string {
  const format = (format2KeyIn(manifest) ?? variableEndpointIn(manifest)) === undefined ? 1 : 2;
  return `${stringifyJson({ ...manifest, format }, 2)}\n`;
}

function variableEndpointIn(manifest: Manifest): string | undefined {
  return everyEndpoint(manifest).find(variableOf);
}

/** What the schema can't express. */
function* faultsOf(manifest: Manifest): Generator<Fault> {
  const { server, workload, tools, prompts, resourceTemplates } = manifest;
  const newer = manifest.format === 1 ? format2KeyIn(manifest) : undefined;
  if (newer !== undefined)
    yield { pointer: newer, message: 'This key needs "format": 2. Set that.' };
  if (manifest.format === 1 && variableEndpointIn(manifest) !== undefined) {
    yield {
      pointer: '/format',
      message: 'An endpoint with a variable needs "format": 2. Set that.',
    };
  }
  yield* itemFaults('/launch/args', manifest.launch?.args, argumentFault);
  for (const [at, list] of endpointLists(manifest)) yield* itemFaults(at, list, endpointFault);
  for (const [at, { reads, writes, requests = [] }] of scopes(manifest)) {
    for (const [index, { endpoint }] of requests.entries()) {
      const message = endpointFault(endpoint);
      if (message) yield { pointer: `${at}/requests/${index}/endpoint`, message };
    }
    yield* itemFaults(`${at}/reads`, reads, pathFault);
    yield* itemFaults(`${at}/writes`, writes, pathFault);
  }
  yield* itemFaults('/workload/files', workload?.files, packageFileFault);
  yield* itemFaults('/server/env', server?.env, variableFault);
  for (const name of Object.keys(server?.secrets ?? {})) {
    const message = variableFault(name);
    if (message) yield { pointer: '/server/secrets', message };
  }
  yield* keyFaults('/tools', tools, 'name');
  yield* keyFaults('/prompts', prompts, 'name');
  yield* keyFaults('/resourceTemplates', resourceTemplates, 'uriTemplate');
}

function scopes({ server = {}, tools }: Manifest): [string, NonNullable<Manifest['server']>][] {
  const named = Object.entries(tools).map(([name, tool]) => ({ name, tool }));
  return [
    ['/server', server],
    ...named.map(({ name, tool }): [string, typeof server] => [childPointer('/tools', name), tool]),
  ];
}

function* endpointLists(manifest: Manifest): Generator<[string, string[] | undefined]> {
  for (const [at, { endpoints, flows = {} }] of scopes(manifest)) {
    yield [`${at}/endpoints`, endpoints];
    for (const [key, to] of Object.entries(flows)) yield [childPointer(`${at}/flows`, key), to];
  }
  yield ['/server/blocked', manifest.server?.blocked];
  for (const [name, { endpoints }] of Object.entries(manifest.server?.secrets ?? {})) {
    yield [`${childPointer('/server/secrets', name)}/endpoints`, endpoints];
  }
}

function* itemFaults(at: string, list: string[] | undefined, check: Check): Generator<Fault> {
  for (const [index, item] of (list ?? []).entries()) {
    const message = check(item);
    if (message !== undefined) yield { pointer: childPointer(at, index), message };
  }
}

function* keyFaults(
  at: string,
  entries: Record<string, Pinned> | undefined,
  field: string,
): Generator<Fault> {
  for (const [key, { definition, alternates = [] }] of Object.entries(entries ?? {})) {
    if ([definition, ...alternates].some((form) => form[field] !== key)) {
      const message = `Each definition here must have the ${field} ${quote(key)}. Make them agree.`;
      yield { pointer: childPointer(at, key), message };
    }
  }
}

function endpointFault(endpoint: string): string | undefined {
  try {
    normaliseDeclared(endpoint);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

/** The message leaves the text out, since `NAME=secret` is the likely mistake. */
function variableFault(name: string): string | undefined {
  if (/^[A-Za-z_][\w.-]*$/.test(name)) return undefined;
  return "Give only a variable's name, such as LOG_LEVEL. Its value is the operator's to set.";
}
