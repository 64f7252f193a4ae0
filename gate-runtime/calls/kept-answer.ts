import { type JsonObject, stringifyJson } from '../../src/core/json/json.js';
import type { Answer } from '../../src/core/mcp/message.js';
import type { Policy } from '../../src/core/policy/policy.js';
import { isAudited } from '../../src/core/policy/settings.js';

const MAX_BYTES = 2 ** 20;

/** What the audit log holds of an answer, besides its digest: nothing, unless policy asks. */
export function keptAnswer(policy: Policy, tool: string, answer: Answer): JsonObject | undefined {
  if (!isAudited(policy, 'results', tool)) return undefined;
  const bytes = Buffer.byteLength(stringifyJson(answer));
  // The tool has run, so its entry must be written whatever the size.
  return bytes > MAX_BYTES ? { answerBytes: bytes } : { answer };
}
