import { childPointer, type JsonObject, own, valueAt } from '../json/json.js';
import type { Risk } from '../manifest/format.js';
import {
  type Confinement,
  confinementMeets,
  type EvidenceKind,
  evidenceMeets,
  type GuardMode,
} from './boundary.js';
import type { GuardSettings, PolicyDocument } from './format.js';
import type { Policy } from './policy.js';

const GUARDS = ['discovery', 'egress', 'output'] as const;

/** `tool` is undefined between calls. */
export function guardModes(
  policy: Policy,
  tool: string | undefined,
  risk: Risk,
): Record<(typeof GUARDS)[number], GuardMode> {
  const settings = settingsFor(policy, tool, risk);
  const { discovery = 'enforce', egress = 'enforce', output = 'enforce' } = settings;
  return { discovery, egress, output };
}

export function scanSettings(
  policy: Policy,
  tool: string | undefined,
  risk: Risk,
): { action: 'flag' | 'redact' | 'withhold'; waived: readonly string[] } {
  const { scan = 'flag', waive = [] } = settingsFor(policy, tool, risk);
  return { action: scan, waived: waive };
}

export function recordsFiles(policy: Policy, tool: string, risk: Risk): boolean {
  return settingsFor(policy, tool, risk).files === 'record';
}

/** Whether any call's files are recorded, which takes a server that is traced from its launch. */
export function tracesFiles(policy: Policy): boolean {
  return guardSections(policy.document).some(({ settings }) => settings.files === 'record');
}

/** Every guard set to `observe` and every waived scan rule: `egress`, `output for tool fetch`. */
export function relaxedGuards(policy: Policy): string[] {
  return guardSections(policy.document)
    .flatMap(({ settings, where }) => [
      ...GUARDS.filter((guard) => settings[guard] === 'observe').map((guard) => guard + where),
      ...(settings.waive ?? []).map((id) => `scan rule ${id}${where}`),
    ])
    .sort();
}

/** Each place under `guards` that holds settings: its pointer, and its reach in words. */
export function guardSections({
  guards = {},
}: PolicyDocument): { at: string; where: string; settings: GuardSettings }[] {
  return [
    { at: '/guards', where: '', settings: guards },
    ...Object.entries(guards.risks ?? {}).map(([risk, settings]) => {
      return { at: `/guards/risks/${risk}`, where: ` at ${risk} risk`, settings };
    }),
    ...Object.entries(guards.tools ?? {}).map(([tool, settings]) => {
      return { at: childPointer('/guards/tools', tool), where: ` for tool ${tool}`, settings };
    }),
  ];
}

/** Whether the policy names a JSON-RPC method that MCP doesn't define. */
export function allowsMethod(policy: Policy, method: string): boolean {
  return policy.document.methods?.includes(method) ?? false;
}

/** Whether the audit log holds this tool's results themselves. */
export function keepsResults(policy: Policy, tool: string): boolean {
  return policy.document.audit?.results?.includes(tool) ?? false;
}

/** What the audit log holds of a call's arguments: all, some by their JSON Pointers, or nothing. */
export function keptArguments(
  policy: Policy,
  tool: string,
  args: JsonObject,
): JsonObject | undefined {
  const kept = policy.document.audit?.arguments;
  if (Array.isArray(kept)) return kept.includes(tool) ? args : undefined;
  const pointers = own(kept, tool);
  return pointers && Object.fromEntries(pointers.map((at) => [at, valueAt(args, at)]));
}

/** Why the policy won't have this workload serve at all, if it won't. */
export function workloadRefusal(
  policy: Policy,
  state: {
    digest: string | undefined;
    evidence: EvidenceKind;
    simulatedTpm?: boolean;
    confinement: Confinement;
  },
): string | undefined {
  const { digests, evidence = 'none', confinement = 'none' } = policy.document.workload ?? {};
  const refusal = (term: string, cause: string): string =>
    `${cause}. Rule: ${policy.cite(`/workload/${term}`)}.`;
  if (!evidenceMeets(state.evidence, evidence)) {
    return refusal('evidence', `The workload's evidence is ${state.evidence}, not ${evidence}`);
  }
  if (evidence === 'tpm' && state.simulatedTpm && !policy.document.workload?.simulatedTpm) {
    const cause = "The workload's TPM is simulated or measured no boot";
    return `${refusal('evidence', cause)} To take it for a test, add "simulatedTpm: true" to "workload".`;
  }
  if (!confinementMeets(state.confinement, confinement)) {
    const cause = `The workload's confinement is ${state.confinement}, not ${confinement}`;
    return refusal('confinement', cause);
  }
  if (digests && !digests.includes(state.digest ?? '')) {
    return refusal(
      'digests',
      `The workload's code (${state.digest ?? 'unmeasured'}) is not listed`,
    );
  }
  return undefined;
}

function settingsFor(policy: Policy, tool: string | undefined, risk: Risk): GuardSettings {
  const { guards } = policy.document;
  if (guards === undefined) return {};
  return { ...guards, ...guards.risks?.[risk], ...(tool !== undefined && own(guards.tools, tool)) };
}
