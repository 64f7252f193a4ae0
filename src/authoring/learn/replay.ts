import { AcleError } from '../../core/errors/errors.js';
import { isArray, objectOf } from '../../core/json/json.js';
import { type Answer, errorText, METHOD_NOT_FOUND } from '../../core/mcp/message.js';
import { defaultProfile, paramsFor } from '../../core/mcp/revision.js';
import type { Call } from './calls-file.js';
import type { Consent } from './consent.js';
import { Learner, requireTool } from './learner.js';
import type { Proposal } from './proposal.js';
import type { LearnTarget } from './run.js';

export type Outcome = Readonly<{ tool: string; failure?: string }>;

/** Learns from a list of calls, made in order as a client with no capabilities. */
export async function replay(
  calls: readonly Call[],
  proposal: Proposal,
  consent: Consent,
  target: LearnTarget,
): Promise<Outcome[]> {
  for (const { name } of calls) requireTool(name, proposal);
  const profile = defaultProfile(proposal.original.revisions);
  const learner: Learner = new Learner(proposal, consent, target, {
    profile,
    unprompted: (message) => {
      if (message.kind !== 'request') return;
      const error = { code: METHOD_NOT_FOUND, message: 'acle is replaying calls from a file.' };
      const answer = message.method === 'ping' ? { result: {} } : { error };
      learner.running?.peer.respond(message.id, answer);
    },
  });
  const outcomes: Outcome[] = [];
  try {
    await learner.start();
    for (const [index, { expect, ...call }] of calls.entries()) {
      // What should be refused must not be learnt.
      if (expect?.code !== undefined) continue;
      target.log.info(`Call ${index + 1} of ${calls.length}: ${call.name}`);
      const failure = await learner.call(paramsFor(profile, call)).then(failureOf, unlessCancelled);
      outcomes.push({ tool: call.name, failure: expect?.error ? undefined : failure });
    }
  } finally {
    await learner.close();
  }
  return outcomes;
}

function failureOf({ result, error }: Answer): string | undefined {
  if (error) return errorText(error);
  if (result['isError'] !== true) return undefined;
  const { text } = objectOf(isArray(result['content']) ? result['content'][0] : undefined);
  return typeof text === 'string' ? text.slice(0, 300) : 'The tool reported an error.';
}

function unlessCancelled(error: unknown): string {
  if (error instanceof AcleError && error.code !== 'cancelled') return error.message;
  throw error;
}
