import { AcleError } from '../errors/errors.js';
import { type JsonObject, objectOf } from '../json/json.js';
import { formsOf, type ToolProfile } from '../manifest/format.js';
import { undeclaredArgument } from '../manifest/tool-schemas.js';
import { RULE_IDS, scanJson } from '../scan/scan.js';
import { printable, quote } from '../text/text.js';
import { outOfBounds } from './bounds.js';
import type { Call } from './conditions.js';
import type { Terms } from './format.js';

const NOT_CREDENTIALS = RULE_IDS.filter((id) => !id.startsWith('credential.'));

/**
 * The call is refused whole: taking an argument out would run a call that nobody asked for.
 * @throws `out_of_bounds` or `data_flow_violation`, which names the place and never the value
 */
export function checkOversharing(
  kinds: NonNullable<Terms['oversharing']>,
  profile: ToolProfile,
  { tool, arguments: args }: Call,
  rule: string,
): void {
  const [found] = kinds.includes('credentials') ? scanJson(args, NOT_CREDENTIALS) : [];
  if (found) {
    const what = `The argument ${printable(found.pointer)} of ${quote(tool)}`;
    const message = `${what} looks like a credential (${found.rule}). Rule: ${rule}. Take it out.`;
    throw new AcleError('data_flow_violation', message, { rule });
  }
  const pointer = kinds.includes('undeclared') ? undeclaredIn(profile, args) : undefined;
  if (pointer === undefined) return;
  const cause = `The signed input schema of ${quote(tool)} does not declare ${pointer}.`;
  throw outOfBounds(rule, cause, 'Leave that argument out.');
}

/** A tool may be signed in several forms, and the arguments need fit only one. */
function undeclaredIn(profile: ToolProfile, args: JsonObject): string | undefined {
  const pointers = formsOf(profile).map(({ inputSchema }) =>
    undeclaredArgument(objectOf(inputSchema), args),
  );
  return pointers.includes(undefined) ? undefined : pointers[0];
}
