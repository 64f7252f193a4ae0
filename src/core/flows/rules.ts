import { own } from '../json/json.js';
import { type Manifest, operationOf, type ToolProfile } from '../manifest/format.js';
import { isAmong } from '../manifest/inspection.js';
import { applies, type Call } from '../policy/conditions.js';
import { parseDuration } from '../policy/duration.js';
import { type Flow, listOf, type Terms } from '../policy/format.js';
import type { Policy } from '../policy/policy.js';
import { type Mark, UNTRUSTED } from './marks.js';

const USUAL_TIME = '8h';
/** Stands for all that a server can reach if acle doesn't hold it to its endpoints. */
export const ANYWHERE = 'any host';

/** A call, or another request of an agent's, as far as flows are concerned. */
export interface Act {
  /** The tool, or the method. */
  readonly by: string;
  readonly isRead: boolean;
  /** The endpoints that it could reach. */
  readonly reach: readonly string[];
  /** What its answer marks the agent with. */
  readonly labels: readonly string[];
}

/** A rule that stands in an act's way. */
export interface Closed {
  readonly index: number;
  readonly flow: Flow;
  readonly endpoint: string;
  /** The marks that meet the rule's `after`, newest first. */
  readonly marks: readonly Mark[];
}

export function labelsIn({
  data,
  untrusted,
}: Pick<Terms, 'data'> & { untrusted?: boolean }): string[] {
  return [...listOf(data).map((name) => `data:${name}`), ...(untrusted ? [UNTRUSTED] : [])];
}

/** A policy's labels add to the manifest's. With no call, it is those of all the server's tools. */
export function labelsOf(manifest: Manifest, policy: Policy, call?: Call): string[] {
  const profiles = call ? [own(manifest.tools, call.tool) ?? {}] : Object.values(manifest.tools);
  const rules = call
    ? (policy.rules.get(call.tool) ?? []).filter(
        (it) => labelsIn(it.terms).length > 0 && applies(it, call),
      )
    : policy.labelling;
  return [...new Set([...profiles, ...rules.map(({ terms }) => terms)].flatMap(labelsIn))];
}

export function isReadTool(profile: ToolProfile | undefined): boolean {
  return profile !== undefined && operationOf(profile) === 'read';
}

/** The rules that close what an act could reach, for an agent with these marks. */
export function closing(
  flows: readonly Flow[],
  marks: readonly Mark[],
  act: Pick<Act, 'isRead' | 'reach'>,
  now: number,
): Closed[] {
  return flows.flatMap((flow, index) => {
    const endpoint = outsideOf(flow, act);
    if (endpoint === undefined) return [];
    const live = marks.filter(({ at }) => now - at < parseDuration(flow.for ?? USUAL_TIME));
    const meeting = labelsIn(flow.after).map((wanted) =>
      live.filter(({ label }) => meets(label, wanted)),
    );
    if (meeting.some(({ length }) => length === 0)) return [];
    return { index, flow, endpoint, marks: live.filter((it) => meeting.flat().includes(it)) };
  });
}

function meets(label: string, wanted: string): boolean {
  return label === wanted || (wanted === 'data:*' && label !== UNTRUSTED);
}

/** An endpoint that the act could reach and the rule doesn't leave open. */
function outsideOf(
  { only, except }: Flow,
  { isRead, reach }: Pick<Act, 'isRead' | 'reach'>,
): string | undefined {
  if (reach.includes(ANYWHERE)) return ANYWHERE;
  const outside = reach.filter((endpoint) => !isAmong(endpoint, only));
  // A stranger can't see what is read from a named service, but can run a host of their own.
  const isExcepted = except === 'reads' && isRead && !reach.some((it) => it.includes('*'));
  return isExcepted ? undefined : outside[0];
}
