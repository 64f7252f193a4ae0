import { readUserText } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { own } from '../../core/json/json.js';
import type { Manifest } from '../../core/manifest/format.js';
import { bindPaths } from '../../core/manifest/paths.js';
import { bindEndpoints, variablesOf } from '../../core/manifest/variables.js';
import { quote, suggest } from '../../core/text/text.js';

/** Variables that decide which code a program loads. Nobody is prompted to set one. */
const LOADER =
  /^(LD_|DYLD_|NODE_(?!ENV$)|PYTHON|NPM_CONFIG_|UV_|PIP_|ACLE_|(PATH|BASH_ENV|ENV|JAVA_TOOL_OPTIONS|PERL5OPT|RUBYOPT)$)/i;

/** What one entry gives its server. */
export interface Values {
  readonly vars: ReadonlyMap<string, string>;
  /** Variables and secrets, which stay out of the clients' files. */
  readonly env: ReadonlyMap<string, string>;
}

export interface Given {
  readonly vars?: Readonly<Record<string, string>>;
  readonly env?: Readonly<Record<string, string | number | boolean>>;
  readonly secretFiles?: Readonly<Record<string, string>>;
}

/** Reads one line from a person. It is undefined in a script. */
export type Prompt = ((question: string, isSecret: boolean) => Promise<string>) | undefined;

/** Refuses a flag for something that the manifest doesn't have, which is a slip. */
export function checkGiven(
  manifest: Manifest,
  { vars = {}, env = {}, secretFiles = {} }: Given,
): void {
  const declared = [
    ...Object.keys(manifest.server?.secrets ?? {}),
    ...(manifest.server?.env ?? []),
  ];
  const known = [...variablesOf(manifest).keys(), ...declared];
  const stray =
    Object.keys(vars).find((it) => !known.includes(it)) ??
    Object.keys({ ...env, ...secretFiles }).find((it) => !declared.includes(it));
  if (stray === undefined) return;
  const advice = suggest(stray, known) || ' Leave it out.';
  throw new AcleError('usage', `The manifest has no variable or secret ${quote(stray)}.${advice}`);
}

/**
 * A value for each `${name}` and secret: from the flags, or as before, or else by asking.
 * With `renews`, an answer or a secret in the environment comes ahead of the value from before.
 */
export async function valuesFor(
  manifest: Manifest,
  given: Given,
  before: Values | undefined,
  prompt: Prompt,
  renews = false,
): Promise<Values> {
  const choose = async (
    old: string | undefined,
    fresh: (hint: string) => Promise<string> | string | undefined,
  ): Promise<string | undefined> => {
    if (old === undefined) return fresh('');
    const answer = renews ? await fresh(' (Enter keeps it)') : undefined;
    return answer?.trim() ? answer : old;
  };
  const vars = new Map<string, string>();
  for (const [name, kind] of variablesOf(manifest)) {
    const question = `The ${kind === 'text' ? 'value' : kind} for \${${name}}`;
    const value =
      own(given.vars, name) ??
      (await choose(before?.vars.get(name), (hint) =>
        prompt?.(`${question}${hint}: `, false).then((it) => it.trim()),
      ));
    if (!value) {
      const advice = `Add --var ${name}=${kind === 'text' ? 'VALUE' : kind.toUpperCase()}.`;
      throw new AcleError('usage', `${manifest.name} needs a value for \${${name}}. ${advice}`, {
        variable: name,
      });
    }
    vars.set(
      name,
      kind === 'path' ? (bindPaths([`\${${name}}`], new Map([[name, value]]))[0] ?? '') : value,
    );
  }
  bindEndpoints(manifest, vars);

  const { secrets = {}, env: optional = [] } = manifest.server ?? {};
  const env = new Map<string, string>();
  for (const name of [...Object.keys(secrets), ...optional]) {
    const [isSecret, file] = [own(secrets, name) !== undefined, own(given.secretFiles, name)];
    const stated =
      file === undefined
        ? (own(given.env, name) ?? own(given.vars, name))?.toString()
        : (await readUserText(file, 'secret')).trim();
    const mayAsk = !LOADER.test(name) && (isSecret || renews || before === undefined);
    const question = (hint: string): string =>
      isSecret
        ? `The secret ${name}${hint}: `
        : `The variable ${name}${hint || ' (Enter for none)'}: `;
    const inherited = isSecret && mayAsk && !prompt ? process.env[name] : undefined;
    const value =
      stated ??
      (await choose(
        before?.env.get(name),
        (hint) => inherited ?? (mayAsk ? prompt?.(question(hint), true) : undefined),
      ));
    if (value) env.set(name, value);
    else if (isSecret) {
      const advice = `Set that variable for this command, or add --secret-file ${name}=PATH.`;
      throw new AcleError('usage', `${manifest.name} needs the secret ${name}. ${advice}`, {
        secret: name,
      });
    }
  }
  return { vars, env };
}
