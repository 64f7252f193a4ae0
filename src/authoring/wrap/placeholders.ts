import { homedir } from 'node:os';
import { basename, sep } from 'node:path';

import { AcleError } from '../../core/errors/errors.js';
import { own } from '../../core/json/json.js';
import { printable } from '../../core/text/text.js';

/** `${NAME}`, `${NAME:-default}`, `${env:NAME}`, `${input:id}` and the like. */
const PLACEHOLDER = /\$\{(?:([a-z]+):(?!-))?([A-Za-z_][\w.-]*|\/)(?::-([^}]*))?\}/g;

export interface Bindings {
  readonly project: string;
  readonly env: NodeJS.ProcessEnv;
  /** Values for placeholders of any kind, by name. */
  readonly vars?: ReadonlyMap<string, string>;
}

export function hasPlaceholder(text: string): boolean {
  return text.search(PLACEHOLDER) !== -1;
}

/** Fills in what the five clients do. `missing` supplies the rest, or throws. */
export function expand(
  text: string,
  bindings: Bindings,
  missing: (placeholder: string, name: string) => string,
): string {
  return text.replace(
    PLACEHOLDER,
    (placeholder, kind: string | undefined, name: string, fallback: string | undefined) => {
      const value = bindings.vars?.get(name) ?? valueOf(kind, name, bindings);
      return (value === '' ? undefined : value) ?? fallback ?? value ?? missing(placeholder, name);
    },
  );
}

/** For a launch: a placeholder that the client left must not reach the server as text. */
export function expandOrFail(text: string, bindings: Bindings): string {
  return expand(text, bindings, (placeholder) => {
    const cause = `The client did not fill in ${printable(placeholder)}, and acle has no value for it.`;
    const advice = "Set it in the client's environment, or write the value in its configuration.";
    throw new AcleError('usage', `${cause} ${advice}`, { variable: placeholder });
  });
}

function valueOf(
  kind: string | undefined,
  name: string,
  { project, env }: Bindings,
): string | undefined {
  const editors: Record<string, string> = {
    workspaceFolder: project,
    workspaceRoot: project,
    workspaceFolderBasename: basename(project),
    userHome: homedir(),
    pathSeparator: sep,
    '/': sep,
  };
  const set = own(env, name);
  // A variable that is set to its own placeholder has no value yet.
  const variable = set !== undefined && hasPlaceholder(set) ? undefined : set;
  if (kind === undefined) return own(editors, name) ?? variable;
  return kind === 'env' ? variable : undefined;
}
