import type { Fault } from '../config/faults.js';
import { childPointer, isArray, type JsonObject, objectOf } from '../json/json.js';
import { intersectEndpoints } from '../manifest/endpoint.js';
import { type Manifest, profileOf } from '../manifest/format.js';
import { endpointsOf } from '../manifest/permissions.js';
import { describeArgument } from '../schema/argument.js';
import { quote, suggest } from '../text/text.js';
import { deniesFeature } from './features.js';
import { type Bound, type Condition, listOf, type PolicyDocument, type Terms } from './format.js';
import { itemsAt, type Rule, rulesOf } from './policy.js';

type Faults = Generator<Fault, void>;

/** What a policy names that the manifest doesn't have. Such a rule would silently do nothing. */
export function* fitFaults(document: PolicyDocument, manifest: Manifest): Faults {
  const sections = { '/tools': document.tools, '/guards/tools': document.guards?.tools };
  for (const [at, tools] of Object.entries(sections)) {
    for (const tool of Object.keys(tools ?? {})) {
      yield* toolFaults(manifest, tool, childPointer(at, tool));
    }
  }
  for (const [part, tools] of Object.entries(document.audit ?? {})) {
    const at = `/audit/${part}`;
    const named = Array.isArray(tools)
      ? itemsAt(at, tools)
      : Object.keys(tools).map((tool) => [childPointer(at, tool), tool] as const);
    for (const [pointer, tool] of named) {
      yield* toolFaults(manifest, tool, pointer);
    }
  }
  for (const rule of rulesOf(document, manifest)) yield* ruleFaults(rule, manifest);
  yield* afterReadingFaults(document, manifest);
  for (const [name, { steps, same }] of Object.entries(document.workflows ?? {})) {
    const at = childPointer('/workflows', name);
    for (const [pointer, tool] of itemsAt(`${at}/steps`, steps)) {
      yield* toolFaults(manifest, tool, pointer);
    }
    const known = steps.filter((tool) => Object.hasOwn(manifest.tools, tool));
    for (const [pointer, shared] of itemsAt(`${at}/same`, same)) {
      for (const message of misfits(manifest, known, shared)) yield { pointer, message };
    }
  }
}

function* afterReadingFaults({ afterReading = {} }: PolicyDocument, manifest: Manifest): Faults {
  const open = endpointsOf(manifest);
  for (const [name, only] of Object.entries(afterReading)) {
    const at = childPointer('/afterReading', name);
    yield* classFaults(manifest, name, at);
    for (const [pointer, endpoint] of itemsAt(at, only)) {
      if (intersectEndpoints([endpoint], open).length > 0) continue;
      const advice = suggest(endpoint, open) || ' Name one that it does, or leave the list empty.';
      yield { pointer, message: `The manifest doesn't open ${quote(endpoint)}.${advice}` };
    }
  }
}

function* ruleFaults({ terms, at, tool, tools, exemptible }: Rule, manifest: Manifest): Faults {
  yield* conditionFaults(terms.when, `${at}/when`, tools, manifest);
  yield* conditionFaults(terms.unless, `${at}/unless`, exemptible, manifest);
  // A list of the only tools allowed may well name them all, until the next release adds one.
  const features = tool === undefined ? listOf(terms.when?.feature) : [];
  const deniesOthers = features.some((it) => it !== 'tools' && deniesFeature(terms, manifest, it));
  if (tools.length + exemptible.length === 0 && !deniesOthers) {
    yield { pointer: at, message: 'This rule selects no tool. Correct its conditions.' };
  }
  yield* boundsFaults(terms.arguments, `${at}/arguments`, tools, manifest);
  if (terms.budget === undefined && terms.endpoints === undefined) return;
  const profiles = tools.map((tool) => profileOf(manifest, tool));
  const effects = new Set(profiles.flatMap((profile) => Object.keys(profile.effects ?? {})));
  for (const [place, budget] of itemsAt(`${at}/budget`, terms.budget)) {
    for (const effect of Object.keys(budget.effects ?? {}).filter((name) => !effects.has(name))) {
      const advice = suggest(effect, effects) || ' Limit "calls" instead.';
      const message = `The manifest declares no effect ${quote(effect)} here.${advice}`;
      yield { pointer: childPointer(`${place}/effects`, effect), message };
    }
  }
  const declared = [...new Set(profiles.flatMap((profile) => profile.endpoints ?? []))];
  for (const [pointer, endpoint] of itemsAt(`${at}/endpoints`, terms.endpoints)) {
    if (intersectEndpoints([endpoint], declared).length > 0) continue;
    const advice = suggest(endpoint, declared) || " A policy can only close a tool's endpoints.";
    yield { pointer, message: `The manifest doesn't give the tool ${quote(endpoint)}.${advice}` };
  }
}

function* conditionFaults(
  condition: Condition | undefined,
  at: string,
  tools: readonly string[],
  manifest: Manifest,
): Faults {
  if (condition === undefined) return;
  for (const [pointer, tool] of itemsAt(`${at}/tool`, condition.tool)) {
    yield* toolFaults(manifest, tool, pointer);
  }
  for (const [pointer, name] of itemsAt(`${at}/data`, condition.data)) {
    yield* classFaults(manifest, name, pointer);
  }
  yield* boundsFaults(condition.arguments, `${at}/arguments`, tools, manifest);
}

function* classFaults(manifest: Manifest, name: string, pointer: string): Faults {
  const classes = new Set(Object.values(manifest.tools).flatMap(({ data }) => data ?? []));
  if (classes.has(name)) return;
  const advice = suggest(name, classes) || " Name one from a tool's data in the manifest.";
  yield { pointer, message: `No tool handles ${quote(name)} data.${advice}` };
}

function* boundsFaults(
  bounds: Terms['arguments'],
  at: string,
  tools: readonly string[],
  manifest: Manifest,
): Faults {
  for (const [pointer, bound] of Object.entries(bounds ?? {})) {
    const messages = misfits(manifest, tools, pointer, bound);
    // An argument that may be left out need not be one that every selected tool has.
    if ((bound.optional || bound.absent) && messages.length < tools.length) continue;
    for (const message of messages) yield { pointer: childPointer(at, pointer), message };
  }
}

function misfits(
  manifest: Manifest,
  tools: readonly string[],
  pointer: string,
  bound?: Bound,
): string[] {
  return tools.flatMap((tool) => {
    const schema = objectOf(profileOf(manifest, tool).definition['inputSchema']);
    return argumentFault(tool, schema, pointer, bound) ?? [];
  });
}

function* toolFaults(manifest: Manifest, tool: string, pointer: string): Faults {
  if (Object.hasOwn(manifest.tools, tool)) return;
  const advice = tool.includes('*')
    ? ' Put a rule for many tools under "rules".'
    : suggest(tool, Object.keys(manifest.tools)) || ' Check that this policy is for that manifest.';
  yield { pointer, message: `${manifest.name} has no tool ${quote(tool)}.${advice}` };
}

/** Why a pointer, or a bound on it, makes no sense for a tool's input schema, if it makes none. */
export function argumentFault(
  tool: string,
  root: JsonObject,
  pointer: string,
  bound: Bound = {},
): string | undefined {
  const { schemas, fault } = describeArgument(tool, root, pointer);
  return fault ?? typeFault(pointer, bound, schemas);
}

function typeFault(pointer: string, bound: Bound, schemas: JsonObject[]): string | undefined {
  if (schemas.some((schema) => schema['type'] === undefined)) return undefined;
  const types = schemas.flatMap(({ type = null }) => (isArray(type) ? type : [type]));
  const needs = {
    under: ['string'],
    url: ['string'],
    pattern: ['string'],
    caller: ['string'],
    min: ['number', 'integer'],
    max: ['number', 'integer'],
    minLength: ['string', 'array'],
    maxLength: ['string', 'array'],
  };
  const [misfit] =
    Object.entries(needs).find(
      ([key, kinds]) => key in bound && !kinds.some((kind) => types.includes(kind)),
    ) ?? [];
  if (misfit === undefined) return undefined;
  const advice = types.includes('array')
    ? `To bound each item, write ${quote(`${pointer}/*`)}.`
    : 'Use another kind of bound.';
  const kinds = types.filter((type) => typeof type === 'string').join(' or ');
  return `"${misfit}" can never hold for ${quote(pointer)}, whose type is ${kinds}. ${advice}`;
}
