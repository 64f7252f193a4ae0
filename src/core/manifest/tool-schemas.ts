import { LRUCache } from 'lru-cache';

import { AcleError, messageOf, orUndefined } from '../errors/errors.js';
import {
  childPointer,
  isArray,
  isObject,
  type Json,
  type JsonObject,
  jsonParts,
  objectOf,
  own,
  stringifyJson,
} from '../json/json.js';
import { holdsLarge, weightOf } from '../json/large.js';
import { type Lanes, lanes, QUICK_WEIGHT } from '../platform/workers.js';
import { scanText } from '../scan/scan.js';
import { LIMIT_MS, TooCostly, withDeadline } from '../schema/deadline.js';
import { alongside, type SchemaNode } from '../schema/graph.js';
import { findLookAlike, findUndeclared } from '../schema/members.js';
import { withDefaultsOptional } from '../schema/rewrite.js';
import { type Fault, Validator } from '../schema/validator.js';
import { printable, quote } from '../text/text.js';
import { formsOf, type Manifest } from './format.js';

/** The processor time of a check on each thread of a gate. The next takes over one that needs more. */
const TIME_MS = { main: 10, quick: 100, slow: LIMIT_MS };

/** A fault, or why the schema can't be used, or nothing if the value fits. */
type Verdict = (Fault & { readonly isTooCostly?: true }) | string | undefined;

/** The input of a worker's job `schema`. */
export interface SchemaJob {
  readonly kind: Kind;
  readonly schema: string;
  readonly limitMs: number;
}

/** By the arguments or the result that was checked ahead. */
const verdicts = new WeakMap<JsonObject, { schema: Json; verdict: Verdict }>();
/** Callers whose last check kept the main thread too long. */
const costly = new LRUCache<string, true>({ max: 10_000, ttl: 2000 });

/** A string says why the schema can't be used. */
const validators = new WeakMap<JsonObject, Validator | string>();
const lenientSchemas = new WeakMap<JsonObject, Json>();

/** Holds calls and results to the signed schemas, each compiled when it is first needed. */
export class ToolSchemas {
  constructor(private readonly manifest: Manifest) {}

  /** `definition` is the signed form in use. The arguments are never changed. */
  checkArguments(tool: string, definition: JsonObject, args: JsonObject): void {
    const schema = definition['inputSchema'];
    if (schema == null) return;
    const fault = verdictOn('input', lenientOf(schema), args, args);
    if (typeof fault === 'string') throw unusable('arguments_invalid', tool, 'input', fault);
    if (!fault) return;
    const pointer = shownPointer(fault);
    const cause = `The arguments of ${quote(tool)} don't fit its signed input schema`;
    const place = pointer || 'the whole';
    const message = `${cause}: ${place} ${fault.cause}. Correct them and call again.`;
    throw new AcleError('arguments_invalid', message, { tool, pointer });
  }

  /** `result` is a finished call's: not a task, nor a request for input. */
  checkResult(tool: string, definition: JsonObject, result: JsonObject): void {
    const schema = this.#outputSchema(tool, definition);
    const content = result['structuredContent'];
    if (schema == null || (result['isError'] === true && content === undefined)) return;
    const fault = verdictOn('output', schema, result, content);
    if (typeof fault === 'string') throw unusable('output_invalid', tool, 'output', fault);
    if (!fault) return;
    const pointer = `/structuredContent${shownPointer(fault)}`;
    const cause = `${quote(tool)} ran, but its result doesn't fit the signed output schema`;
    const advice =
      'If the result is honest, run "acle manifest learn" and sign the manifest again.';
    const message = `${cause}: ${pointer} ${fault.cause}. ${advice}`;
    throw new AcleError('output_invalid', message, { tool, pointer });
  }

  /** Does the work of {@link checkArguments} beforehand, on another thread if it is long. */
  prepareArguments(
    definition: JsonObject,
    args: JsonObject,
    caller: string,
  ): Promise<void> | undefined {
    const schema = definition['inputSchema'];
    return schema == null ? undefined : checkAhead('input', lenientOf(schema), args, args, caller);
  }

  /** The same for {@link checkResult}. */
  prepareResult(
    tool: string,
    definition: JsonObject,
    result: JsonObject,
    caller: string,
  ): Promise<void> | undefined {
    const schema = this.#outputSchema(tool, definition);
    return checkAhead('output', schema, result, result['structuredContent'], caller);
  }

  /** The schemas that can't be compiled. Only their own tools are refused. */
  problems(): { tool: string; problem: string }[] {
    return Object.entries(this.manifest.tools).flatMap(([tool, profile]) => {
      const problems = formsOf(profile).flatMap((form) => [
        ...this.#problem('input', lenientOf(form['inputSchema'] ?? null)),
        ...this.#problem('output', this.#outputSchema(tool, form)),
      ]);
      return [...new Set(problems)].map((problem) => ({ tool, problem }));
    });
  }

  #problem(kind: Kind, schema: Json | undefined): string[] {
    const compiled = schema == null ? undefined : validatorOf(schema);
    return typeof compiled === 'string' ? [`its ${kind} schema can't be used: ${compiled}`] : [];
  }

  #outputSchema(tool: string, definition: JsonObject): Json | undefined {
    return own(this.manifest.tools, tool)?.outputSchema ?? definition['outputSchema'];
  }
}

type Kind = 'input' | 'output';

export function schemaFault(
  kind: Kind,
  schema: Json,
  value: Json | undefined,
  limitMs?: number,
): Verdict {
  const check = (it: Validator): Fault | undefined => {
    if (value === undefined) return { path: [], cause: 'is missing' };
    if (kind === 'output') return closedFault(it, value, it.root);
    return findLookAlike(it, objectOf(value)) ?? it.fault(value);
  };
  return faultUnder(schema, check, limitMs);
}

function verdictOn(kind: Kind, schema: Json, whole: JsonObject, value: Json | undefined): Verdict {
  const ahead = verdicts.get(whole);
  return ahead?.schema === schema ? ahead.verdict : schemaFault(kind, schema, value);
}

function checkAhead(
  kind: Kind,
  schema: Json | undefined,
  whole: JsonObject,
  value: Json | undefined,
  caller: string,
): Promise<void> | undefined {
  if (lanes === undefined || !isObject(schema) || value === undefined) return undefined;
  const isFinal = (verdict: Verdict): boolean =>
    typeof verdict !== 'object' || !verdict.isTooCostly;
  if (!holdsLarge(whole) && !costly.has(caller)) {
    // Twice, since a garbage collection or the other threads' work can use up the first try's time.
    for (let tries = 0; tries < 2; tries += 1) {
      const verdict = schemaFault(kind, schema, value, TIME_MS.main);
      if (isFinal(verdict)) return void verdicts.set(whole, { schema, verdict });
    }
    costly.set(caller, true);
  }
  const threads = lanes;
  const on = (lane: keyof Lanes): Promise<Verdict> => {
    const job: SchemaJob = { kind, schema: stringifyJson(schema), limitMs: TIME_MS[lane] };
    return threads[lane].run('schema', job, jsonParts(value));
  };
  const checking =
    weightOf(value) > QUICK_WEIGHT
      ? on('slow')
      : on('quick').then((verdict) => (isFinal(verdict) ? verdict : on('slow')));
  return checking.then((verdict) => void verdicts.set(whole, { schema, verdict }));
}

/** The validator, or why there can be none. */
export function compile(schema: JsonObject): Validator | string {
  try {
    return new Validator(schema);
  } catch (error) {
    if (error instanceof RangeError) return 'it is too large or nested too deeply';
    return printable(messageOf(error).slice(0, 300));
  }
}

function lenientOf(schema: Json): Json {
  if (!isObject(schema)) return schema;
  let lenient = lenientSchemas.get(schema);
  // One that is too deep to walk is refused when it is compiled.
  lenient ??= orUndefined(() => withDefaultsOptional(schema)) ?? schema;
  lenientSchemas.set(schema, lenient);
  return lenient;
}

function validatorOf(schema: Json): Validator | string {
  if (!isObject(schema)) return 'it is not an object';
  let validator = validators.get(schema);
  if (validator === undefined) validators.set(schema, (validator = compile(schema)));
  return validator;
}

/** What `check` finds in time, or why the schema can't be used. */
function faultUnder(
  schema: Json,
  check: (validator: Validator) => Fault | undefined,
  limitMs?: number,
): Verdict {
  // Compiling is not a part of the time allowed.
  let validator = validatorOf(schema);
  return inTime(
    () => (typeof validator === 'string' ? validator : check(validator)),
    () => {
      // A check that was stopped may have left its validator's caches half written.
      if (isObject(schema)) validators.delete(schema);
      validator = validatorOf(schema);
    },
    limitMs,
  );
}

/**
 * Where the arguments hold a member that the schema does not name. At the top, a schema that
 * takes any other member has not thereby declared one. A broken schema is refused elsewhere.
 */
export function undeclaredArgument(schema: JsonObject, args: JsonObject): string | undefined {
  const fault = faultUnder(schema, (validator) => undeclaredFault(validator, args));
  return typeof fault === 'object' ? shownPointer(fault) || 'all of the arguments' : undefined;
}

function undeclaredFault(validator: Validator, args: JsonObject): Fault | undefined {
  const nodes = new Set([validator.root]);
  for (const node of nodes) for (const other of alongside(node)) nodes.add(other);
  const isNamed = (key: string): boolean =>
    [...nodes].some(
      ({ properties, required, patternProperties }) =>
        properties?.has(key) ||
        required.includes(key) ||
        patternProperties.some(([pattern]) => pattern.test(key)),
    );
  const extra = Object.keys(args).find((key) => !isNamed(key));
  if (extra !== undefined) return { path: [extra], cause: 'is not declared' };
  return findUndeclared(validator, args, validator.root);
}

export function outputFault(
  validator: Validator,
  content: Json,
  node: SchemaNode = validator.root,
): Fault | undefined {
  return inTime(() => closedFault(validator, content, node));
}

function closedFault(validator: Validator, content: Json, node: SchemaNode): Fault | undefined {
  const hasParts = isObject(content) || isArray(content);
  return (
    validator.fault(content, node) ??
    (hasParts ? findUndeclared(validator, content, node) : undefined)
  );
}

function inTime<T>(
  check: () => T,
  onStop?: () => void,
  limitMs?: number,
): T | Extract<Verdict, object> {
  try {
    return withDeadline(check, onStop, limitMs);
  } catch (error) {
    if (error instanceof TooCostly) {
      return {
        path: [],
        cause: `is refused: ${new TooCostly(limitMs).message}`,
        isTooCostly: true,
      };
    }
    if (error instanceof RangeError) return { path: [], cause: 'is nested too deeply to check' };
    throw error;
  }
}

function unusable(
  code: 'arguments_invalid' | 'output_invalid',
  tool: string,
  kind: Kind,
  why: string,
): AcleError {
  const advice =
    kind === 'input'
      ? "Ask the server's author to correct it."
      : 'The tool ran. Run "acle manifest learn" to draft a schema in its place.';
  return new AcleError(
    code,
    `The ${kind} schema of ${quote(tool)} can't be used: ${why}. ${advice}`,
    { tool },
  );
}

/** A key may be a secret or a message for the model, so only one that reads as a name is shown. */
export function readsAsName(key: string): boolean {
  return /^\S{0,31}$/.test(key) && scanText(key).length === 0;
}

function shownPointer({ path }: Fault): string {
  const keys = path.length > 12 ? [...path.slice(0, 6), '…', ...path.slice(-5)] : path;
  return keys.map((key) => (readsAsName(key) ? printable(key) : '…')).reduce(childPointer, '');
}
