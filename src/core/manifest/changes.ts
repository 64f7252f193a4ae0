import { type Difference, diffJson } from '../json/diff.js';
import { compareNumbers } from '../json/exact-number.js';
import { isNumber, type JsonObject, own, pointerSegments, sameJson } from '../json/json.js';
import { printable, quote } from '../text/text.js';
import { higherRisk, type Manifest, type ToolProfile } from './format.js';
import {
  coversGrant,
  describeGrant,
  type Grant,
  GRANT_KINDS,
  grantsOf,
  leavesUnlimited,
  reachesAnyHost,
} from './permissions.js';
import { looserParts } from './request-content.js';

const EFFECTS = ['widened', 'changed', 'narrowed'] as const;
export type Effect = (typeof EFFECTS)[number];

/** One difference between two manifests, and what it means for whoever runs the newer. */
export interface Change extends Difference {
  readonly effect: Effect;
  /** A sentence, where the field and its values don't speak for themselves. */
  readonly summary?: string;
  readonly anyHost?: true;
}

/** Every difference, with widened permissions first and new endpoints first among those. */
export function compareManifests(before: Manifest, after: Manifest): Change[] {
  const changes = [
    ...grantChanges(after, before, 'widened'),
    ...diffJson(fieldsOf(before), fieldsOf(after)).map((found) => classify(found, before, after)),
    ...grantChanges(before, after, 'narrowed'),
  ];
  return EFFECTS.flatMap((effect) => changes.filter((change) => change.effect === effect));
}

/** Whether a change is to what the model reads. */
export function changesText({ pointer }: Change): boolean {
  return /^\/(instructions|prompts|resourceTemplates|tools\/[^/]*\/(definition|alternates))(\/|$)/.test(
    pointer,
  );
}

/** The grants that `other` lacks. One that it covers is only another way to say the same. */
function grantChanges(one: Manifest, other: Manifest, effect: 'widened' | 'narrowed'): Change[] {
  const [grants, others] = [grantsOf(one), grantsOf(other)];
  const identify = ({ pointer, ...grant }: Grant): string => JSON.stringify(grant);
  const known = new Set(others.map(identify));
  const rank = (grant: Grant): number =>
    reachesAnyHost(grant) ? -1 : GRANT_KINDS.indexOf(grant.kind);
  const gained = effect === 'widened';
  return grants
    .filter((grant) => !known.has(identify(grant)))
    .sort((a, b) => rank(a) - rank(b))
    .map((grant) => {
      const covered = others.some((it) => coversGrant(it, grant));
      const who = grant.tool === undefined ? 'The server' : `The tool ${quote(grant.tool)}`;
      if (leavesUnlimited(other, grant)) return limitChange(grant, who, gained);
      const [gains, loses] = covered
        ? ['now lists what it already could:', 'no longer lists what it still can:']
        : ['may now', 'may no longer'];
      const same = others.find((it) => coversGrant({ ...it, content: {} }, grant));
      const parts = covered || !same ? [] : looserParts(grant.content ?? {}, same.content ?? {});
      const where = `send more in ${parts.map((it) => quote(it)).join(', ')} of ${grant.value}`;
      const what =
        parts.length > 0
          ? `${where}${gained ? `: ${describeGrant(grant)}` : ''}`
          : describeGrant(grant);
      return {
        effect: covered ? 'changed' : effect,
        pointer: grant.pointer,
        [gained ? 'after' : 'before']: grant.value,
        summary: `${who} ${gained ? gains : loses} ${what}`,
        ...(gained && reachesAnyHost(grant) && { anyHost: true as const }),
      };
    });
}

function limitChange(grant: Grant, who: string, isNew: boolean): Change {
  const { pointer, value } = grant;
  const summary = `${who} is ${isNew ? 'now' : 'no longer'} held to: ${describeGrant(grant)}`;
  return isNew
    ? { effect: 'narrowed', pointer, after: value, summary }
    : { effect: 'widened', pointer, before: value, summary };
}

/** All but the grants. Lists without an order become maps, so a new item shifts no others. */
function fieldsOf({ server = {}, tools, workload, waivers = [], ...rest }: Manifest): JsonObject {
  const set = (items: readonly string[] = []): JsonObject =>
    Object.fromEntries(items.map((item) => [item, true]));
  const toolFields = ({
    endpoints,
    reads,
    writes,
    requests,
    flows,
    ...tool
  }: ToolProfile): JsonObject => ({
    ...tool,
    data: set(tool.data),
    varies: set(tool.varies),
    variesAt: set(tool.variesAt),
    effects: tool.effects ?? {},
  });
  return {
    ...rest,
    // The format follows from the keys, which are compared themselves.
    format: undefined,
    resourceTemplates: rest.resourceTemplates ?? {},
    workload: workload && { ...workload, files: set(workload.files) },
    server: { blocked: set(server.blocked) },
    tools: Object.fromEntries(Object.entries(tools).map(([name, it]) => [name, toolFields(it)])),
    waivers: Object.fromEntries(waivers.map(({ rule, at, reason }) => [`${rule} ${at}`, reason])),
  };
}

function classify(difference: Difference, old: Manifest, next: Manifest): Change {
  const { before, after } = difference;
  const [section, name = '', field, item = ''] = pointerSegments(difference.pointer);
  const as = (effect: Effect, summary?: string): Change => ({ ...difference, effect, summary });
  const [verb, gain] =
    before === undefined ? (['added', 'widened'] as const) : (['removed', 'narrowed'] as const);
  if (section === 'workload' && name === '' && after === undefined) {
    return as('widened', "The server's code is no longer pinned");
  }
  if (section === 'workload' && name === 'files')
    return as('changed', `The file ${quote(field ?? '')} was ${verb}`);
  if (section === 'launch' && (name === 'package' || name === 'registry')) return as('widened');
  if (section === 'server') return as('changed', `The blocked endpoint ${field ?? ''} was ${verb}`);
  if (section === 'waivers' && (before === undefined || after === undefined)) {
    return as(gain, `A waiver of ${quote(name, 300)} was ${verb}`);
  }
  if (section !== 'tools') return as('changed');

  const [was, is] = [own(old.tools, name), own(next.tools, name)];
  if (!was || !is) {
    const { definition, risk } = is ?? was ?? {};
    const summary = `The ${risk ?? ''}-risk tool ${quote(name)} was ${verb}`;
    return {
      effect: gain,
      pointer: difference.pointer,
      summary,
      [is ? 'after' : 'before']: definition,
    };
  }
  if (field === 'data')
    return as('widened', `The data class ${quote(item)} of ${quote(name)} was ${verb}`);
  if (field === 'untrusted') {
    const effect = was.untrusted && !is.untrusted ? 'widened' : 'changed';
    return as(effect, `${quote(name)} is ${is.untrusted ? 'now' : 'not'} labelled untrusted`);
  }
  if (field === 'varies' || field === 'variesAt')
    return as(gain, `Leave for the ${printable(item)} of ${quote(name)} to vary was ${verb}`);
  return as(toolEffect(field, difference, was, is));
}

/** Policies rest on `operation`, `object` and `data`, so a change either way can slip past one. */
function toolEffect(
  field: string | undefined,
  { before, after }: Difference,
  was: ToolProfile,
  is: ToolProfile,
): Effect {
  switch (field) {
    case 'risk':
      return higherRisk(was.risk, is.risk) === is.risk ? 'narrowed' : 'widened';
    case 'effects': {
      const [had, has] = [isNumber(before) ? before : 0, isNumber(after) ? after : 0];
      return compareNumbers(has, had) > 0 ? 'widened' : 'narrowed';
    }
    case 'outputSchema': {
      const previous = was.outputSchema ?? was.definition['outputSchema'];
      const current = is.outputSchema ?? is.definition['outputSchema'];
      return previous === undefined || sameJson(previous, current) ? 'changed' : 'widened';
    }
    case 'operation':
    case 'object':
      return 'widened';
    default:
      return 'changed';
  }
}
