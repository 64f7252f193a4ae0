import type { Fault } from '../config/faults.js';
import { childPointer, isObject, objectOf, own, pointerSegments } from '../json/json.js';
import { quote, suggest } from '../text/text.js';
import { intersectEndpoints } from './endpoint.js';
import { Manifest, type RequestRule, type ToolProfile } from './format.js';
import { matchFault, variablesOf } from './request-rule.js';

/** A token of RFC 9110 section 5.6.2. */
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

/** What would silently hold nothing, or refuse everything. Endpoints are already normalised. */
export function* inspectionFaults(manifest: Manifest): Generator<Fault> {
  const { server = {}, tools } = manifest;
  for (const [name, { headers = [] }] of Object.entries(server.secrets ?? {})) {
    const pointer = childPointer('/server/secrets', name);
    const odd = headers.findIndex((header) => !HEADER_NAME.test(header));
    if (odd !== -1) {
      // The text is left out, since a whole header with its value is a likely mistake.
      const message = "Give only a header's name, such as Authorization, with no space or colon.";
      yield { pointer: `${pointer}/headers/${odd}`, message };
    }
    if (server.env?.includes(name)) {
      yield { pointer, message: `${name} is under "env" too, which hands it over. Keep only one.` };
    }
    if (/^ACLE_/i.test(name)) {
      yield { pointer, message: "A name that starts with ACLE_ is acle's own. Choose another." };
    }
  }
  const classes = new Set(Object.values(tools).flatMap(({ data = [] }) => data));
  for (const name of Object.keys(server.flows ?? {}).filter((it) => !classes.has(it))) {
    const advice = suggest(name, classes) || ' Add it to the "data" of the tools that do.';
    const message = `No tool handles ${quote(name)} data.${advice}`;
    yield { pointer: childPointer('/server/flows', name), message };
  }
  yield* ruleFaults('/server', server.requests, server.endpoints ?? [], undefined);
  for (const [name, tool] of Object.entries(tools)) {
    const at = childPointer('/tools', name);
    const open = [...(server.endpoints ?? []), ...(tool.endpoints ?? [])];
    yield* ruleFaults(at, tool.requests, open, tool);
    for (const pointer of Object.keys(tool.flows ?? {})) {
      const message = argumentFault(tool, pointer);
      if (message) yield { pointer: childPointer(`${at}/flows`, pointer), message };
    }
  }
}

function* ruleFaults(
  at: string,
  rules: readonly RequestRule[] | undefined,
  open: readonly string[],
  tool: ToolProfile | undefined,
): Generator<Fault> {
  for (const [index, { endpoint, match, effects = {} }] of (rules ?? []).entries()) {
    const pointer = `${at}/requests/${index}`;
    if (intersectEndpoints([endpoint], open).length === 0) {
      const message = `A rule opens nothing by itself. Add ${endpoint} to "endpoints".`;
      yield { pointer: `${pointer}/endpoint`, message };
    }
    const misfits = variablesOf(match).map((variable) =>
      tool ? argumentFault(tool, variable) : 'Only a tool has arguments. Move the rule to one.',
    );
    const message = matchFault(match) ?? misfits.find(Boolean);
    if (message) yield { pointer: `${pointer}/match`, message };
    for (const [effect, count] of Object.entries(effects)) {
      if (count <= (own(tool?.effects, effect) ?? 0)) continue;
      const message = `Declare ${count} or more of ${quote(effect)} in the tool's "effects".`;
      yield { pointer: childPointer(`${pointer}/effects`, effect), message };
    }
  }
}

function argumentFault({ definition }: ToolProfile, pointer: string): string | undefined {
  const [name] = pointerSegments(pointer);
  if (!pointer.startsWith('/') || name === undefined) {
    return `Name an argument by its JSON Pointer, as in ${quote(`/${pointer}`)}.`;
  }
  const { properties } = objectOf(definition['inputSchema']);
  if (name === '*' || !isObject(properties) || Object.hasOwn(properties, name)) return undefined;
  const advice = suggest(name, Object.keys(properties)) || ' Name one from its input schema.';
  return `The tool has no argument ${quote(name)}.${advice}`;
}
