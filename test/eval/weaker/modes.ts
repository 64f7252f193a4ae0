/** What a gate checks besides the access token. */
export const FULL = {
  /** Calls above low risk need a lease, which admits only what it names, as often as it says. */
  lease: true,
  sender: true,
  /** The code is measured and appraised before an instance first serves. */
  appraisal: true,
  /** Each call is held to the leased instance, which must be unchanged. */
  binding: true,
  freshness: true,
  cache: true,
  /** The provider's rules on tools and arguments. */
  policy: true,
  /** The provider's workflows, which set an order of calls. */
  workflows: true,
  /** Workflow order is checked when a call is admitted, and not only when a lease is issued. */
  history: true,
  downstream: true,
  receipts: true,
};
export type Checks = typeof FULL;

const NONE = { ...Object.fromEntries(Object.keys(FULL).map((it) => [it, false])), cache: true };
const only = (checks: Partial<Checks>) => ({ ...NONE, ...checks }) as Checks;

/** The paper's Table 1, with the share of attacks that it reports as blocked. */
export const MODES = [
  { name: 'OAuth-only', paper: 0, checks: only({}) },
  { name: 'Attest-on-connect', paper: 0, checks: only({ appraisal: true }) },
  {
    name: 'Stateful least privilege',
    paper: 5 / 6,
    checks: only({ policy: true, workflows: true, history: true, downstream: true }),
  },
  // The paper doesn't say whether this mode's Issuer checks the order of calls, so both are run.
  {
    name: 'Capability-only, ordered',
    paper: 4 / 6,
    checks: only({ lease: true, policy: true, workflows: true }),
  },
  { name: 'Capability-only, unordered', paper: 4 / 6, checks: only({ lease: true, policy: true }) },
  { name: 'Full acle', paper: 1, checks: FULL },
];

/** The paper's Table 2. As there, step-up goes together with the binding to a workload. */
export const ABLATIONS = [
  { name: 'nothing', checks: FULL },
  { name: 'sender proof', checks: { ...FULL, sender: false } },
  { name: 'freshness', checks: { ...FULL, freshness: false } },
  { name: 'downstream constraints', checks: { ...FULL, downstream: false } },
  { name: 'receipts', checks: { ...FULL, receipts: false } },
  { name: 'step-up', checks: { ...FULL, appraisal: false, binding: false } },
  { name: 'appraisal cache', checks: { ...FULL, cache: false } },
] as const;
export type Removed = (typeof ABLATIONS)[number]['name'];
