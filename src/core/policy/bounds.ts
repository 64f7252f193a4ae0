import { AcleError } from '../errors/errors.js';
import { digestJson } from '../json/digest.js';
import { type JsonObject, sameJson, valueAt } from '../json/json.js';
import { Shape } from '../json/shape.js';
import { printable, quote } from '../text/text.js';
import { type ArgumentBound, type Boundary, type Breach, doubtful } from './boundary.js';
import { Bound, listOf } from './format.js';
import { linkBreach, type ServerFolders } from './path-bound.js';
import { MAX_WORK, patternWork } from './pattern-bound.js';
import { showPointer, showValue } from './show-value.js';
import { breachOf, findValues, type Found } from './value-bound.js';

const boundShape = new Shape(Bound);
const TOO_LONG = doubtful('brings more text than can be matched against patterns');

/** Holds a call to a boundary's tool, object, argument bounds and exact arguments. */
export function checkBoundary(boundary: Boundary, tool: string, args: JsonObject): void {
  if (tool !== boundary.tool) {
    const cause = `The lease is for ${quote(boundary.tool)}, not ${quote(tool)}.`;
    throw outOfBounds("the lease's tool", cause, 'Get a lease for this tool.');
  }
  if (boundary.object) {
    const { pointer, value } = boundary.object;
    const actual = valueAt(args, pointer);
    if (!sameJson(actual, value)) {
      const [leased, given] = [showValue(pointer, value), showValue(pointer, actual)];
      const cause = `The lease is for ${printable(pointer)} ${leased}, not ${given}.`;
      throw outOfBounds("the lease's object", cause, 'Get a lease for this object.');
    }
  }
  const work = { left: MAX_WORK };
  for (const bound of boundary.bounds) checkBound(bound, args, work);
  if (boundary.exact !== undefined && boundary.exact !== digestJson(args)) {
    const rule = boundary.why?.exact ?? "the lease's exact arguments";
    throw outOfBounds(rule, 'The lease is for other arguments.', 'Get a lease for these.');
  }
}

/** Holds the paths in a call to their `under` bounds on this machine's disk. Only a gate does so. */
export function checkLinks(boundary: Boundary, args: JsonObject, server: ServerFolders): void {
  for (const entry of boundary.bounds) {
    const { under } = entry.bound['under'] === undefined ? {} : readBound(entry);
    if (under === undefined) continue;
    for (const found of findValues(args, entry.pointer)) {
      const breach =
        typeof found.value === 'string' && linkBreach(listOf(under), found.value, server);
      if (breach) throw refusal(entry, found, breach);
    }
  }
}

/** A boundary's bound as this version understands it. One that it doesn't is never skipped. */
export function readBound({ bound, rule }: ArgumentBound): Bound {
  // `caller` is replaced by the caller's own claim when a boundary is compiled.
  if (boundShape.matches(bound) && bound.caller === undefined) return bound;
  const message = `A bound of ${printable(rule)} is not one that this acle knows. Upgrade acle.`;
  throw new AcleError('policy_conflict', message, { rule });
}

export function outOfBounds(rule: string, cause: string, nextStep: string): AcleError {
  return new AcleError('out_of_bounds', `${cause} Rule: ${printable(rule)}. ${nextStep}`, { rule });
}

/** `work` is shared by all of a call's patterns, so many short texts cost no more than one long. */
function checkBound(entry: ArgumentBound, args: JsonObject, work: { left: number }): void {
  const bound = readBound(entry);
  for (const found of findValues(args, entry.pointer)) {
    if (bound.pattern !== undefined && typeof found.value === 'string') {
      work.left -= patternWork(bound.pattern, found.value);
    }
    const breach = work.left < 0 ? TOO_LONG : breachOf(bound, found);
    if (breach) throw refusal(entry, found, breach);
  }
}

function refusal(entry: ArgumentBound, found: Found, breach: Breach): AcleError {
  const pointer = showPointer(entry.pointer, found.pointer);
  const value = found.value === undefined ? '' : ` ${showValue(found.pointer, found.value)}`;
  const cause = `The argument ${pointer}${value} ${breach.reason}.`;
  return outOfBounds(entry.rule, cause, 'Change the argument, or the rule.').with({ pointer });
}
